"use strict";

/** The data that the report put inside an element. */
function embedded(element, reviver) {
  return JSON.parse(element.querySelector("script").textContent, reviver);
}

/** The same for data that was compressed. */
function unpack(element) {
  const bytes = Uint8Array.from(atob(element.dataset.packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}
