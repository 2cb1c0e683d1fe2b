// The shape of an answer: its keys, the kind of each value, and the code of an error.

/** Where anvil departs from geth, and the fork follows geth. */
const EXCEPTIONS: Record<string, RegExp[]> = {
  "geth has dropped the total difficulty": [/\.totalDifficulty: anvil .*, fork undefined$/],
  "geth has no rewards where none are asked for": [
    /^eth_feeHistory\.result\.reward: anvil \[\], fork undefined$/,
  ],
  "geth's receipts have no time, and a blob price only if there are blobs": [
    /^eth_(get\w+Receipts?|sendRawTransactionSync)\.result\.(\d+\.)?(blockTimestamp|blobGasPrice): .*, fork undefined$/,
  ],
  "geth notifies of a header, not of a block": [
    /^newHeads\.notification\.result\.(size|transactions): .*, fork undefined$/,
  ],
  "geth counts null in a block that it does not have": [
    /^eth_get(BlockTransactionCountByNumber|UncleCountByBlock\w+): anvil {"error".*, fork {"result":null}$/,
  ],
  "geth leaves empty accounts out of a pre-state": [
    /^debug_trace\w+\.result\.0x\w+: anvil {"balance":"0x0"}, fork undefined$/,
  ],
  "geth gives the access list of a call that reverts, with the error inside": [
    /^eth_createAccessList: anvil {"error":{"code":3,.*, fork {"result":{"accessList"/,
  ],
  "geth refuses what anvil answers with nothing, or as if it were right": [
    /^eth_feeHistory: anvil {"result".*"(request beyond head block|invalid reward percentile)"/,
    /^eth_getLogs: anvil {"result":\[\]}.*"invalid block range params"/,
    /^debug_traceTransaction: anvil {"result".*"transaction not found"/,
    /^eth_estimateGas: anvil {"result".*"insufficient funds/,
  ],
  "geth has the one code -32000 for a well-formed request that fails without reverting": [
    /\.error: anvil {"code":-32602,.*, fork {"code":-32000,"message":"(header not found|unknown account|rlp: |invalid chain id|account \w+ has both)/,
    /\.error: anvil {"code":-32003,.*, fork {"code":-32000,"message":"(insufficient funds|nonce too low|intrinsic gas too low|exceeds block gas limit|max fee per gas less|gas required exceeds)/,
    /\.error: anvil {"code":-32603,.*, fork {"code":-32000,"message":"(invalid opcode|out of gas|.*balanceOf)/,
  ],
};

/** Some texts are of two kinds: `0x10` is a quantity and a byte. */
function kinds(value: unknown): string[] {
  if (value === null) return ["null"];
  if (Array.isArray(value)) return [value.length > 0 ? "array" : "empty array"];
  if (typeof value !== "string" || !value.startsWith("0x")) return [typeof value];
  const forms = { quantity: /^0x(0|[1-9a-f][0-9a-f]*)$/, data: /^0x([0-9a-f]{2})*$/ };
  return Object.entries(forms).flatMap(([kind, form]) => (form.test(value) ? [kind] : []));
}

function differences(path: string, anvil: unknown, fork: unknown): string[] {
  const brief = (value: unknown) => JSON.stringify(value)?.slice(0, 200);
  const differ = () => [`${path}: anvil ${brief(anvil)}, fork ${brief(fork)}`];
  if (!kinds(anvil).some((kind) => kinds(fork).includes(kind))) return differ();
  if (!(anvil instanceof Object && fork instanceof Object)) return [];
  const [theirs, ours] = [anvil, fork].map((value) => new Map(Object.entries(value)));
  if (theirs.has("result") !== ours.has("result")) return differ();
  if (path.endsWith(".error") && theirs.get("code") !== ours.get("code")) return differ();
  // The length of a list is no part of its shape.
  const keys = Array.isArray(anvil)
    ? [...theirs.keys()].slice(0, ours.size)
    : new Set([...theirs.keys(), ...ours.keys()]);
  return [...keys].flatMap((key) => differences(`${path}.${key}`, theirs.get(key), ours.get(key)));
}

/** How two answers differ, apart from the exceptions. */
export function compare(name: string, anvil: unknown, fork: unknown): string[] {
  const exceptions = Object.values(EXCEPTIONS).flat();
  return differences(name, anvil, fork).filter((one) => !exceptions.some((it) => it.test(one)));
}
