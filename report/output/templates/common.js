"use strict";

const byId = (id) => document.getElementById(id);

// Children that are strings become text, never markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const button = (label, onclick) => element("button", { type: "button", onclick }, label);

const bytesOf = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));

const unpacked = new Map();

// A piece of the embedded data, unpacked when it is first asked for.
function data(name) {
  if (!unpacked.has(name)) {
    const stream = new Blob([bytesOf(byId(`data-${name}`).textContent)]).stream();
    unpacked.set(name, new Response(stream.pipeThrough(new DecompressionStream("gzip"))).json());
  }
  return unpacked.get(name);
}

// Keeps the choice if it is still offered.
function offer(select, labels, fallback = 0) {
  const before = select.selectedOptions[0]?.textContent;
  select.replaceChildren(...labels.map((label) => element("option", {}, String(label))));
  const kept = labels.findIndex((label) => String(label) === before);
  select.selectedIndex = kept >= 0 ? kept : fallback;
}
