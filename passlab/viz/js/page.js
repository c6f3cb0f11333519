// The entry point of an exported page: every answer that it can give is stored in the page itself.

import { App } from "./app.js";
import { unpack } from "./packing.js";
import { button } from "./parts.js";
import { INPUT, Recording } from "./recording.js";
import { debuggerShell } from "./shell.js";

const stored = JSON.parse(document.getElementById("passlab-data").textContent);
const unpackPart = (name) => unpack(Uint8Array.from(atob(stored[name]), (character) => character.charCodeAt(0)));
const byArguments = (pairs) => new Map(pairs.map(([args, entry]) => [JSON.stringify(args), entry]));
const topics = new Map();

async function ask(topic, ...args) {
  if (!topics.has(topic)) topics.set(topic, unpackPart(topic).then(byArguments));
  const found = (await topics.get(topic)).get(JSON.stringify(args));
  if (!found) throw new Error("Not stored in this page. The notebook can show it.");
  if (found.error) throw new Error(found.error);
  return found.answer;
}

function themeButton() {
  const { dataset } = document.body;
  dataset.passlabTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const toggle = () => (dataset.passlabTheme = dataset.passlabTheme === "dark" ? "light" : "dark");
  return button("◐", toggle, { "aria-label": "Switch between light and dark", title: "Light or dark" });
}

const { recording, results, step } = await unpackPart("start");
const app = new App(new Recording(recording), { ask }, { results, step: step ?? INPUT }, new AbortController().signal);
const root = debuggerShell(app, themeButton());
document.getElementById("passlab-page").replaceChildren(root);
root.focus();
