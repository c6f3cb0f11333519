// Elements are built, never parsed from strings, so a name from a model can only ever be text.

const SVG = "http://www.w3.org/2000/svg";

function build(element, classes, attributes, children) {
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "class") element.classList.add(...value.split(" ").filter(Boolean));
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** An HTML element, as in `html("button.primary", { onclick }, "Run")`. */
export function html(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag), classes, attributes, children);
}

export function svg(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS(SVG, tag), classes, attributes, children);
}

/** Replaces an element's children. Lists are flattened, and `null` and `false` are left out. */
export function fill(element, ...children) {
  if (element.firstChild) element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child !== undefined && child !== null && child !== false) element.append(child);
  }
  return element;
}

/** Scrolls `pane` to an element. Unlike `scrollIntoView`, it never moves the notebook around it. */
export function scrollTo(pane, element, { always = false } = {}) {
  if (!element) return;
  const outer = pane.getBoundingClientRect();
  const inner = element.getBoundingClientRect();
  if (always || inner.top < outer.top || inner.bottom > outer.bottom) {
    pane.scrollTop += inner.top - outer.top - Math.max(0, outer.height - inner.height) / 3;
  }
  if (always || inner.left < outer.left || inner.right > outer.right) {
    pane.scrollLeft += inner.left - outer.left - Math.max(0, outer.width - inner.width) / 2;
  }
}

/** The attributes that make any element a button, for the mouse and the keyboard. */
export function pressable(action) {
  const onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    event.stopPropagation();
    action();
  };
  return { role: "button", tabindex: 0, onclick: action, onkeydown };
}
