// DOM helpers, and access to the page's embedded data. Text enters the page only as text nodes, never as markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const DOWNLOAD_URL_LIFETIME_MS = 60_000;

/** Returns the element with this id, or null. */
function getElement(id) {
  return document.getElementById(id);
}

/** Sets each of `attributes` (name to value) on `element`, and returns the element. */
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/**
 * Creates an HTML element.
 * @param {string} tag
 * @param {Object<string, *>} attributes
 * @param {...(Node|string)} children Strings become text nodes.
 * @returns {HTMLElement}
 */
function createHtml(tag, attributes = {}, ...children) {
  const element = setAttributes(document.createElement(tag), attributes);
  element.append(...children);
  return element;
}

/** Creates an SVG element. The parameters are those of {@link createHtml}. */
function createSvg(tag, attributes = {}, ...children) {
  const element = setAttributes(document.createElementNS(SVG_NAMESPACE, tag), attributes);
  element.append(...children);
  return element;
}

/**
 * Decodes the base64 and gzip content that `render_page` embedded in a script element.
 * @param {string} id The id of that element.
 * @returns {Promise<string>}
 */
function readEmbeddedText(id) {
  const binary = atob(getElement(id).textContent);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

/** Resolves to the `data` document that was passed to `render_page`. */
async function readPageData() {
  return JSON.parse(await readEmbeddedText("data"));
}

/** Makes the browser download the SVG document `markup` as `<name>.svg`. */
function downloadSvg(name, markup) {
  const url = URL.createObjectURL(new Blob([markup], { type: "image/svg+xml" }));
  createHtml("a", { href: url, download: `${name}.svg` }).click();
  setTimeout(() => URL.revokeObjectURL(url), DOWNLOAD_URL_LIFETIME_MS);
}
