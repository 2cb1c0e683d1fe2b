import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import {
  Contract,
  ContractFactory,
  JsonRpcProvider,
  verifyMessage,
  verifyTypedData,
  Wallet,
  WebSocketProvider,
} from "ethers";
import {
  ABI,
  ANSWER,
  CREATION,
  FORK,
  GREEDY_SWAP,
  ME,
  MNEMONIC,
  overWebSocket,
  PAIR,
  POLL_MS,
  REASON,
  ROUTER,
  STRANGER,
  SWAP,
  TYPED_DATA,
  whileMining,
} from "./chain";
import { type Heard, tradeAndListen } from "./trading";

// Blocks come faster here than the 250 ms for which ethers would keep an answer.
const options = { pollingInterval: POLL_MS, cacheTimeout: -1 };

for (const [name, connect] of [
  ["HTTP", () => new JsonRpcProvider(FORK, undefined, options)],
  ["WebSocket", () => new WebSocketProvider(overWebSocket(FORK), undefined, options)],
] as const) {
  describe(`over ${name}`, () => {
    const provider = connect();
    const wallet = Wallet.fromPhrase(MNEMONIC, provider);
    const [pair, router] = [PAIR, ROUTER].map((address) => new Contract(address, ABI, wallet));
    after(() => provider.destroy());

    test("trades, and hears upstream go on trading", async (t) => {
      const heard: Heard = { syncs: [], heads: [] };
      await pair.on("Sync", (reserve0, reserve1) => heard.syncs.push([reserve0, reserve1]));
      await provider.on("block", (number) => heard.heads.push(number));
      t.after(() => provider.removeAllListeners());
      await tradeAndListen(
        {
          reserves: async () => [...(await pair.getReserves())],
          swap: async () => assert.equal((await (await router.swapV2(...SWAP)).wait()).status, 1),
        },
        heard,
      );
    });

    test("decodes a revert, beside other requests", async () => {
      const reverted = { code: "CALL_EXCEPTION", reason: REASON };
      const [balance] = await Promise.all([
        provider.getBalance(STRANGER),
        assert.rejects(router.swapV2.staticCall(...GREEDY_SWAP), reverted),
        assert.rejects(router.swapV2(...GREEDY_SWAP), reverted),
      ]);
      assert.equal(balance, 0n);
    });

    test("knows why a transaction is refused", async () => {
      const send = (more: object) =>
        wallet.sendTransaction({ to: PAIR, gasLimit: 21_000, ...more });
      await assert.rejects(send({ nonce: 0 }), { code: "NONCE_EXPIRED" });
      await assert.rejects(send({ value: 1n << 200n }), { code: "INSUFFICIENT_FUNDS" });
    });

    test("deploys a contract", async () => {
      const contract = await new ContractFactory([], CREATION, wallet).deploy();
      await whileMining(contract.waitForDeployment());
      assert.equal(await provider.call({ to: contract }), ANSWER);
    });

    test("has the node sign", async () => {
      const [signer, { domain, types, message }] = [await provider.getSigner(), TYPED_DATA];
      assert.equal(verifyMessage("hello", await signer.signMessage("hello")), ME.address);
      const signature = await signer.signTypedData(domain, types, message);
      assert.equal(verifyTypedData(domain, types, message, signature), ME.address);
    });
  });
}
