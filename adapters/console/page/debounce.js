// Makes one press of a key, pedal or button into one event, before anything else on the page sees it.

/**
 * A switch's contacts bounce for some tens of milliseconds, as they close and as they open. Nobody presses a
 * key again on purpose this soon after letting it go.
 */
const KEY_QUIET_MS = 120;
/** A second click this soon, and this near to the first, is a double click or a trembling finger. */
const CLICK_QUIET_MS = 300;
const SAME_PLACE_PX = 12;
/** These keys only move the focus, scroll or turn a slider, so they may repeat. */
const MAY_REPEAT = /^(Tab|Arrow|Page)/;

const keyMovedAt = new Map();
let lastClick;

function swallow(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

function filterKey(event) {
  // In text, a double letter and a held Backspace are meant.
  if (event.target.type === "text" && event.key !== "Enter") return;
  if (MAY_REPEAT.test(event.key) || event.ctrlKey || event.altKey || event.metaKey) return;
  const key = event.code || event.key.toLowerCase();
  const bounces = event.timeStamp - keyMovedAt.get(key) < KEY_QUIET_MS;
  keyMovedAt.set(key, event.timeStamp);
  if (event.type === "keydown" && (event.repeat || bounces)) swallow(event);
}

function filterClick(event) {
  if (!event.detail) return; // a key has pressed the button, and has been through the filter above
  const { timeStamp, clientX: x, clientY: y } = event;
  const bounces =
    lastClick &&
    timeStamp - lastClick.timeStamp < CLICK_QUIET_MS &&
    Math.hypot(x - lastClick.x, y - lastClick.y) < SAME_PLACE_PX;
  lastClick = { timeStamp, x, y };
  if (bounces) swallow(event);
}

addEventListener("keydown", filterKey, { capture: true });
addEventListener("keyup", filterKey, { capture: true });
addEventListener("click", filterClick, { capture: true });
