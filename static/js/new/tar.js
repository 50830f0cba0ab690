// A tar of files that the browser reads only as it sends them.

const BLOCK = 512;
const encode = (text) => new TextEncoder().encode(text);
const padding = (size) => new Uint8Array((BLOCK - (size % BLOCK)) % BLOCK);

function header(type, size, mode) {
  const block = new Uint8Array(BLOCK);
  const put = (offset, text) => block.set(encode(text), offset);
  put(0, "file");
  put(100, mode.toString(8));
  put(124, size.toString(8));
  put(148, " ".repeat(8)); // the checksum counts itself as spaces
  put(156, type);
  put(257, "ustar\x0000");
  put(148, `${block.reduce((sum, byte) => sum + byte).toString(8).padStart(6, "0")}\0`);
  return block;
}

/** A pax record, which carries a path of any length or a time with a fraction. It starts with its own length. */
function paxRecord(key, value) {
  const rest = ` ${key}=${value}\n`;
  const length = encode(rest).length;
  return encode(`${length + `${length + `${length}`.length}`.length}${rest}`);
}

/** From objects with `path`, `file` and `executable`. */
export function tar(members) {
  const parts = members.flatMap(({ path, file, executable }) => {
    const record = new Uint8Array([...paxRecord("path", path), ...paxRecord("mtime", file.lastModified / 1000)]);
    const name = [header("x", record.length, 0o644), record, padding(record.length)];
    return [...name, header("0", file.size, executable ? 0o755 : 0o644), file, padding(file.size)];
  });
  return new Blob([...parts, new Uint8Array(2 * BLOCK)]);
}
