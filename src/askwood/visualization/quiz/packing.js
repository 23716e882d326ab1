/** Reads back what `packing.py` wrote. */
async function unpack({ plain, arrays }) {
  const unpacked = Object.entries(arrays).map(async ([name, packed]) => {
    const distinct = await inflate(packed.distinct, Float64Array);
    const repeats = await inflate(packed.repeats, Uint32Array);
    const array = new Float64Array(repeats.length);
    for (let i = 0, fresh = 0; i < array.length; i++) {
      array[i] = distinct[repeats[i] ? repeats[i] - 1 : fresh++];
    }
    return [name, array];
  });
  return { ...plain, ...Object.fromEntries(await Promise.all(unpacked)) };
}

async function inflate(base64, Type) {
  const text = atob(base64), deflated = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) deflated[i] = text.charCodeAt(i);
  const stream = new Response(deflated).body.pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const width = Type.BYTES_PER_ELEMENT, length = planes.length / width;
  const bytes = new Uint8Array(planes.length);
  for (let plane = 0; plane < width; plane++) {
    for (let i = 0; i < length; i++) bytes[i * width + plane] = planes[plane * length + i];
  }
  return new Type(bytes.buffer);
}
