// MAVLink to one autopilot over UDP. No call waits for an acknowledgement, since in lockstep the clock is stopped.

import { createSocket } from "node:dgram";
import { once } from "node:events";
import { promisify } from "node:util";
import { common, MavLinkPacketParser, MavLinkPacketSplitter, MavLinkProtocolV2 } from "node-mavlink";

const COMPANION_COMPONENT = 191;
const VELOCITY_TYPE_MASK = 0b1101_1100_0111;
const TELEMETRY_TIMEOUT_MS = 5000;

export class Autopilot {
  localPosition = null;
  #stampMs = -1;
  #sequence = 0;
  #socket = createSocket("udp4");
  #packets = new MavLinkPacketParser();

  /** Listens on `url`, and resolves when the autopilot has sent a position. */
  async connect(url) {
    const { hostname, port } = new URL(url);
    const splitter = new MavLinkPacketSplitter();
    splitter.pipe(this.#packets).on("data", (packet) => this.#handlePacket(packet));
    this.#socket.on("message", (datagram, sender) => {
      this.sender = sender;
      splitter.write(datagram);
    });
    this.#socket.bind(Number(port), hostname);
    while (!this.localPosition) await once(this.#packets, "position");
  }

  /** Resolves when the telemetry up to `stampMs` has been read, or after a timeout, since UDP can lose it. */
  async waitForTelemetry(stampMs) {
    if (this.#stampMs >= stampMs) return;
    const signal = AbortSignal.timeout(TELEMETRY_TIMEOUT_MS);
    while (this.#stampMs < stampMs && !signal.aborted)
      await once(this.#packets, "position", { signal }).catch(() => {});
  }

  setVelocity(northMps, eastMps, upMps) {
    const fields = { coordinateFrame: common.MavFrame.LOCAL_NED, typeMask: VELOCITY_TYPE_MASK };
    return this.#sendMessage(new common.SetPositionTargetLocalNed(), {
      ...fields,
      vx: northMps,
      vy: eastMps,
      vz: -upMps,
    });
  }

  startOffboard() {
    return this.#sendMessage(new common.DoSetModeCommand(), { mode: 1, customMode: 6 });
  }

  arm() {
    return this.#sendMessage(new common.ComponentArmDisarmCommand(), { arm: 1 });
  }

  land() {
    return this.#sendMessage(new common.DoSetModeCommand(), { mode: 1, customMode: 4, customSubmode: 6 });
  }

  #handlePacket({ header, payload, protocol }) {
    if (header.msgid === common.LocalPositionNed.MSG_ID) {
      this.localPosition = protocol.data(payload, common.LocalPositionNed);
    } else if (header.msgid === common.GlobalPositionInt.MSG_ID) {
      this.systemId = header.sysid;
      this.#stampMs = protocol.data(payload, common.GlobalPositionInt).timeBootMs;
      this.#packets.emit("position");
    }
  }

  /** Resolves when the datagram has been sent, which must be before the tick is acknowledged. */
  #sendMessage(message, fields) {
    Object.assign(message, fields, { targetSystem: this.systemId, targetComponent: 1 });
    const frame = new MavLinkProtocolV2(this.systemId, COMPANION_COMPONENT).serialize(message, this.#sequence++ % 256);
    return promisify(this.#socket.send).call(this.#socket, frame, this.sender.port, this.sender.address);
  }
}
