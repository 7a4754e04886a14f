// The page's only ways to put text on the screen. None of them parses markup.

export const byId = (id) => document.getElementById(id);

/** Leaves the node alone when nothing has changed, which is most of the time. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function setAttribute(node, name, value) {
  if (node.getAttribute(name) !== String(value)) node.setAttribute(name, value);
}

export function show(node, shown) {
  node.toggleAttribute("hidden", !shown);
}

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function withDetail(main, detail) {
  return element("div", {}, main, ...(detail ? [element("small", {}, detail)] : []));
}

export function fillTable(table, headings, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const filled = [row("th", headings), ...rows.map((cells) => row("td", cells))];
  table.replaceChildren(...(rows.length ? filled : [row("td", ["None"])]));
}

/** A group of buttons of which one is chosen. Returns the function that shows which. */
export function buttonGroup(id, onChoose) {
  const buttons = [...byId(id).querySelectorAll("button")];
  for (const button of buttons) button.addEventListener("click", () => onChoose(button.value));
  return (chosen, isPossible = () => true) => {
    for (const button of buttons) {
      setAttribute(button, "aria-pressed", button.value === chosen);
      button.toggleAttribute("disabled", !isPossible(button.value));
    }
  };
}

/**
 * Wraps `draw` so that it runs only when one of its arguments is not what it was last time.
 * A caller may pass more than `draw` takes, to name other things that it depends on.
 */
export function whenChanged(draw) {
  let before, drawn;
  return (...now) => {
    if (!before || now.some((value, i) => value !== before[i])) drawn = draw(...now);
    before = now;
    return drawn;
  };
}
