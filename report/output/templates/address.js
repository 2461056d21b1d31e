// Keeps the view in the page's address, as in #at=explore&head=3&problem=p7, so that a link shows a colleague the same.

const address = {
  view: new URLSearchParams(),
  readers: [],

  get: (name) => address.view.get(name) ?? undefined,

  // `from` is the element that the reader used. A link then opens at its section.
  set(values, from) {
    const place = from && { at: from.closest("section").id };
    for (const [name, value] of Object.entries({ ...place, ...values })) {
      if (value === undefined || value === "") address.view.delete(name);
      else address.view.set(name, value);
    }
    history.replaceState(null, "", `#${address.view}`);
  },

  // Calls `reader` now, and whenever another address is opened.
  follow(reader) {
    address.readers.push(reader);
    return reader();
  },

  // Content above the place may have grown since the browser scrolled there.
  scroll: () => byId(address.get("at"))?.scrollIntoView(),
};

function readAddress() {
  const hash = location.hash.slice(1);
  if (hash && !hash.includes("=")) return address.set({ at: hash }); // A link to a section keeps the rest of the view.
  address.view = new URLSearchParams(hash);
  for (const reader of address.readers) reader();
  address.scroll();
}

addEventListener("hashchange", readAddress);
readAddress();
