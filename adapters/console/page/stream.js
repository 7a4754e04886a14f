// The connection to the service. The page pulls an update whenever it has drawn the last one.

import facts from "./facts.js";

const RETRY_MS = 500;
const STALL_MS = 1000 * facts.stall_s;
const REFUSED = 1008;
const PIXELS = { "|u1": Uint8Array, "<f4": Float32Array };

/** The service's clock minus this page's, in seconds. It errs low by an update's time in transit. */
let clockOffset_s;

/** Returns the time on the service's clock in seconds, never overestimated. */
export const serviceClock = () => performance.now() / 1000 + clockOffset_s;

/** Connects, and goes on reconnecting. Returns the function that sends a pull. */
export function openStream({ onOpen, onUpdate, onLoss }) {
  let socket, timer, receivedAt;

  function connect() {
    socket = new WebSocket(new URL("stream", location.href.replace(/^http/, "ws")));
    socket.binaryType = "arraybuffer";
    socket.onopen = onOpen;
    socket.onclose = ({ code, reason }) => {
      disconnect(
        code === REFUSED ? `The service refused this page. ${reason}` : "No connection to the service",
      );
      signInIfNeeded();
    };
    socket.onmessage = ({ data }) => {
      // After the page itself was suspended, an old update can be delivered before the timer fires.
      if (performance.now() - receivedAt > STALL_MS) return stall();
      restartStallTimer();
      const { results, clock } = decode(data);
      clockOffset_s = clock - receivedAt / 1000;
      onUpdate(results);
    };
    restartStallTimer();
  }

  function restartStallTimer() {
    receivedAt = performance.now();
    clearTimeout(timer);
    timer = setTimeout(stall, STALL_MS);
  }

  const stall = () => disconnect("The service is not answering");

  function disconnect(why) {
    socket.onopen = socket.onclose = socket.onmessage = null;
    socket.close();
    clearTimeout(timer);
    if (!document.hidden) timer = setTimeout(connect, RETRY_MS);
    onLoss(why);
  }

  // A hidden page is not redrawn, so it would come back showing old results.
  document.addEventListener("visibilitychange", () => {
    disconnect("Connecting to the service");
    if (!document.hidden) {
      clearTimeout(timer);
      connect();
    }
  });

  connect();
  return (pull) => socket.readyState === WebSocket.OPEN && socket.send(pull);
}

/** A browser does not say why a WebSocket was refused, so this asks whether the token is the cause. */
async function signInIfNeeded() {
  const response = await fetch("healthz").catch(() => null);
  if (response?.status === 401) location.reload();
}

/** Decodes an update, whose format is described in update.py. */
export function decode(buffer) {
  const headerBytes = new DataView(buffer).getUint32(0, true);
  const { results, clock } = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, headerBytes)));
  let offset = 4 + headerBytes;
  for (const map of results.filter((result) => result.type === "map")) {
    map.pixels = new PIXELS[map.dtype](buffer, offset, map.shape[0] * map.shape[1]);
    offset += 4 * Math.ceil(map.pixels.byteLength / 4);
  }
  return { results, clock };
}
