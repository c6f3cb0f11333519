/** The JSON in gzipped bytes, as `viz/packing.py` writes them. */
export function unpack(bytes) {
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}
