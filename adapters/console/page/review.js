// Takes the place of stream.js when the page shows a recording. It asks for all the results of one moment at a
// time, so that nothing of another moment can stay on the screen.

import { markDisconnected, store } from "./store.js";
import { decode } from "./stream.js";
import { drawTimeline, openTimeline, playhead } from "./timeline.js";

const RETRY_MS = 500;

/** Has the arguments and the result of `openStream`. */
export function openReview({ onOpen, onUpdate, onLoss }) {
  /** The page's newest pull, and the address of the moment that is shown. */
  let pull, shown;
  let isFetching = false;

  async function update() {
    if (!pull || isFetching) return;
    const { at_s, jumps, playing } = playhead;
    const address = `moment?${new URLSearchParams({ at: at_s, pull, playing })}`;
    if (address === shown) return;
    isFetching = true;
    const buffer = await get(address, (response) => response.arrayBuffer());
    isFetching = false;
    if (!buffer) return retry();
    // The page pulls again once it has drawn this, so a slow one skips moments.
    [pull, shown] = [undefined, address];
    markDisconnected();
    store.review = { at_s, jumps };
    onUpdate(decode(buffer).results);
    drawTimeline();
  }

  async function connect() {
    const timeline = await get("timeline", (response) => response.json());
    if (!timeline) return retry();
    openTimeline(timeline, update);
    onOpen();
  }

  function retry() {
    pull = shown = undefined;
    setTimeout(connect, RETRY_MS);
    onLoss("The review has been closed");
  }

  connect();
  return (request) => {
    pull = request;
    update();
  };
}

/** Resolves to what `read` makes of the answer, or to nothing if there is none. */
const get = (address, read) =>
  fetch(address)
    .then((response) => (response.ok ? read(response) : undefined))
    .catch(() => undefined);
