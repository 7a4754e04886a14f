// The line at the foot of the page that says what has just happened.

import { byId, setText } from "./dom.js";

const MESSAGE_MS = 8000;
const WARNING_MS = 24_000;

let timer;

function showMessage(text, isWarning) {
  const message = byId("message");
  setText(message, text);
  message.classList.toggle("warning", isWarning);
  clearTimeout(timer);
  timer = setTimeout(() => setText(message, ""), isWarning ? WARNING_MS : MESSAGE_MS);
}

export const inform = (text) => showMessage(text, false);
export const warn = (text) => showMessage(`⚠ ${text}`, true);

/** Takes a message back, if it is the one that is shown. */
export function withdraw(text) {
  if (byId("message").textContent.endsWith(text)) showMessage("", false);
}
