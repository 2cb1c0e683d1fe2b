import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import {
  concat,
  createTestClient,
  createWalletClient,
  type Hash,
  http,
  publicActions,
  toHex,
  verifyMessage,
  verifyTypedData,
  walletActions,
  webSocket,
} from "viem";
import { mnemonicToAccount } from "viem/accounts";
import {
  ABI,
  AMOUNT,
  ANSWER,
  CREATION,
  FORK,
  GREEDY_SWAP,
  ME,
  MNEMONIC,
  mineUpstream,
  overWebSocket,
  PAIR,
  POLL_MS,
  REASON,
  ROUTER,
  RUNTIME,
  rpc,
  STRANGER,
  SWAP,
  sendUpstream,
  TYPED_DATA,
  until,
  whileMining,
} from "./chain";
import { type Heard, tradeAndListen } from "./trading";

const pair = { abi: ABI, address: PAIR };
const swap = { abi: ABI, address: ROUTER, functionName: "swapV2" } as const;
const options = { account: ME, pollingInterval: POLL_MS };
const sockets: Promise<{ close(): void }>[] = [];

function socket(url: string) {
  const transport = webSocket(overWebSocket(url), { reconnect: false });
  sockets.push(transport({}).value?.getRpcClient() ?? assert.fail());
  return transport;
}

after(async () => {
  for (const one of await Promise.all(sockets)) one.close();
});

for (const [name, transport] of [
  ["HTTP", http(FORK)],
  ["WebSocket", socket(FORK)],
] as const) {
  describe(`over ${name}`, () => {
    const client = createWalletClient({ ...options, transport }).extend(publicActions);

    async function mined(hash: Hash) {
      const receipt = await whileMining(client.waitForTransactionReceipt({ hash }));
      assert.equal(receipt.status, "success");
      return receipt;
    }

    test("trades, and hears upstream go on trading", async (t) => {
      const heard: Heard = { syncs: [], heads: [] };
      t.after(
        client.watchContractEvent({
          ...pair,
          eventName: "Sync",
          strict: true,
          onLogs: (logs) =>
            heard.syncs.push(...logs.map(({ args }) => [args.reserve0, args.reserve1])),
          onError: assert.ifError,
        }),
      );
      t.after(
        client.watchBlockNumber({
          emitMissed: name === "HTTP",
          onBlockNumber: (number) => heard.heads.push(Number(number)),
          onError: assert.ifError,
        }),
      );
      await tradeAndListen(
        {
          reserves: () => client.readContract({ ...pair, functionName: "getReserves" }),
          async swap() {
            await mined(await client.writeContract({ ...swap, args: SWAP, chain: null }));
          },
        },
        heard,
      );
    });

    test("decodes a revert", async () => {
      const greedy = { ...swap, args: GREEDY_SWAP };
      const shortMessage = `The contract function "swapV2" reverted with the following reason:\n${REASON}`;
      await assert.rejects(client.simulateContract(greedy), { shortMessage });
      await assert.rejects(client.writeContract({ ...greedy, chain: null }), { shortMessage });
    });

    test("deploys a contract, and delegates to it", async () => {
      const { contractAddress } = await mined(
        await client.deployContract({ abi: [], bytecode: CREATION, chain: null }),
      );
      assert(contractAddress);
      assert.equal(await client.getCode({ address: contractAddress }), RUNTIME);

      const account = mnemonicToAccount(MNEMONIC, { addressIndex: 20 });
      const authorizationList = [await client.signAuthorization({ account, contractAddress })];
      const to = account.address;
      const { type } = await mined(
        await client.sendTransaction({ to, authorizationList, chain: null }),
      );
      assert.equal(type, "eip7702");
      assert.equal(await client.getCode({ address: to }), concat(["0xef0100", contractAddress]));
      assert.deepEqual(await client.call({ to }), { data: ANSWER });
    });

    test("has the node sign", async () => {
      const [signer, message] = [{ account: ME.address, address: ME.address }, "hello"];
      let signature = await client.signMessage({ ...signer, message });
      assert(await verifyMessage({ ...signer, message, signature }));
      signature = await client.signTypedData({ ...signer, ...TYPED_DATA });
      assert(await verifyTypedData({ ...signer, ...TYPED_DATA, signature }));
    });
  });
}

test("a batch keeps its answers and its errors apart", async () => {
  const sizes: number[] = [];
  const transport = http(FORK, {
    batch: true,
    onFetchRequest: async (request) =>
      void sizes.push(((await request.clone().json()) as []).length),
  });
  const client = createWalletClient({ ...options, transport }).extend(publicActions);
  const answers = await Promise.all([
    client.getChainId(),
    client.simulateContract({ ...swap, args: GREEDY_SWAP }).catch(({ cause }) => cause.reason),
    client.getBalance({ address: STRANGER }),
  ]);
  assert.deepEqual([sizes, answers], [[3], [31337, REASON, 0n]]);
});

test("a subscriber hears of what is pending upstream", async (t) => {
  const client = createWalletClient({ transport: socket(FORK) }).extend(publicActions);
  const [sent, heard]: string[][] = [[], []];
  t.after(client.watchPendingTransactions({ onTransactions: (hashes) => heard.push(...hashes) }));
  await until(
    () => heard.length > 0,
    async () => sent.push(await sendUpstream({ to: PAIR })),
  );
  assert(sent.includes(heard[0]));
  const { to, blockNumber } = await client.getTransaction({ hash: heard[0] as Hash });
  assert.deepEqual([to, blockNumber], [PAIR.toLowerCase(), null]);
  await mineUpstream();
});

for (const mode of ["anvil", "hardhat"] as const) {
  describe(`the test client in mode ${mode}, on a branch over WebSocket`, () => {
    async function branch() {
      const { url } = await rpc<{ url: string }>(FORK, "mirage_createBranch");
      return createTestClient({ ...options, mode, transport: socket(url) })
        .extend(publicActions)
        .extend(walletActions);
    }

    test("sets state, impersonates and reverts", async () => {
      const [client, at] = [await branch(), { address: STRANGER } as const];
      const state = () =>
        Promise.all([
          client.getBalance(at),
          client.getTransactionCount(at),
          client.getCode(at),
          client.getStorageAt({ ...at, slot: "0x1" }),
        ]);
      const [before, id] = [await state(), await client.snapshot()];
      await client.setBalance({ ...at, value: AMOUNT });
      await client.setNonce({ ...at, nonce: 5 });
      await client.setCode({ ...at, bytecode: RUNTIME });
      await client.setStorageAt({ ...at, index: 1, value: ANSWER });
      assert.deepEqual(await state(), [AMOUNT, 5, RUNTIME, ANSWER]);
      assert.equal(await rpc(FORK, "eth_getBalance", STRANGER), toHex(0));

      const send = () => client.sendTransaction({ account: STRANGER, to: ME.address, chain: null });
      await client.impersonateAccount(at);
      const { from, status } = await client.getTransactionReceipt({ hash: await send() });
      assert.deepEqual([from, status], [STRANGER, "success"]);
      await client.stopImpersonatingAccount(at);
      await assert.rejects(send(), /unknown account/);

      await client.revert({ id });
      assert.deepEqual(await state(), before);
    });

    test("mines, and sets the time", async () => {
      const client = await branch();
      const head = await client.getBlock();
      const timestamp = head.timestamp + 1000n;
      await client.setNextBlockTimestamp({ timestamp });
      await client.mine({ blocks: 1 });
      assert.equal((await client.getBlock()).timestamp, timestamp);

      await client.mine({ blocks: 3, interval: 100 });
      const later = await client.getBlock();
      assert.deepEqual([later.number, later.timestamp], [head.number + 4n, timestamp + 300n]);

      await client.increaseTime({ seconds: 86_400 });
      await client.mine({ blocks: 1 });
      assert((await client.getBlock()).timestamp >= later.timestamp + 86_400n);
    });
  });
}
