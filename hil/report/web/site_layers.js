// The map's relief and radio shadow, and their key. `relief` and `shadow` are those of `serialize_site_layers`.

const SITE_KEY_HEIGHT_PX = 18;
const RELIEF_KEY_WIDTH_PX = 84;
const LOW_GROUND_RGB = [247, 248, 240];
const HIGH_GROUND_RGB = [196, 172, 130];
const CONTOUR_STYLE = { stroke: "#8c6d31", "stroke-width": 0.6, "stroke-opacity": 0.55 };
const SHADOW_COLOUR = "#5b3a8e";
const SHADOW_STYLE = { fill: "url(#shadow-hatch)", stroke: SHADOW_COLOUR, "stroke-width": 1, "stroke-opacity": 0.7 };

function getBandColour(index, bandCount) {
  const fraction = index / Math.max(bandCount - 1, 1);
  return `rgb(${LOW_GROUND_RGB.map((low, channel) => Math.round(low + fraction * (HIGH_GROUND_RGB[channel] - low)))})`;
}

/** One filled path for each altitude band. `buildPath` converts rings in metres to path data. */
function createReliefBands({ bands }, buildPath) {
  return bands.map((rings, index) =>
    createSvg("path", { d: buildPath(rings), fill: getBandColour(index, bands.length), "fill-rule": "evenodd", ...CONTOUR_STYLE }),
  );
}

function createShadowHatch() {
  const attributes = { id: "shadow-hatch", width: 7, height: 7, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
  return createSvg(
    "pattern",
    attributes,
    createSvg("rect", { width: 7, height: 7, fill: SHADOW_COLOUR, "fill-opacity": 0.08 }),
    createSvg("rect", { width: 1, height: 7, fill: SHADOW_COLOUR, "fill-opacity": 0.4 }),
  );
}

function createShadowRegion({ rings }, buildPath) {
  return createSvg("path", { d: buildPath(rings), "fill-rule": "evenodd", ...SHADOW_STYLE });
}

/** The key's row, whose upper edge is at `top` pixels. */
function createSiteKey({ relief, shadow }, width, top) {
  const y = top + SITE_KEY_HEIGHT_PX - 3;
  const background = createSvg("rect", { y: top, width, height: SITE_KEY_HEIGHT_PX, fill: "white" });
  const key = createSvg("g", { id: "map-site-key", fill: TEXT_COLOUR }, background);
  let x = 8;
  const addSwatch = (swatchWidth, style) => {
    key.append(createSvg("rect", { x, y: y - 9, width: swatchWidth, height: 10, ...style }));
    x += swatchWidth;
  };
  const addLabel = (label) => {
    key.append(createSvg("text", { x: x + 5, y }, label));
    x += 26 + CHARACTER_WIDTH_PX * label.length;
  };
  if (relief) {
    const { levels, bands } = relief;
    for (const index of bands.keys()) {
      addSwatch(RELIEF_KEY_WIDTH_PX / bands.length, { fill: getBandColour(index, bands.length), ...CONTOUR_STYLE });
    }
    addLabel(`ground ${levels[0]} to ${levels.at(-1)} m, in steps of ${levels[1] - levels[0]} m`);
  }
  if (shadow) {
    addSwatch(16, SHADOW_STYLE);
    addLabel(`radio shadow from the ${shadow.source}, ${shadow.height} m above ground`);
  }
  return key;
}
