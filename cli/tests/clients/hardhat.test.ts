// Runs as `tsx FILE FORK` in a project that has Hardhat 3, where FORK is detached.

import assert from "node:assert/strict";
import { test } from "node:test";
import helpersPlugin from "@nomicfoundation/hardhat-network-helpers";
import viemPlugin from "@nomicfoundation/hardhat-viem";
import { createHardhatRuntimeEnvironment } from "hardhat/hre";

const WHALE = "0x5555555555555555555555555555555555555555";
const FRIEND = "0x7777777777777777777777777777777777777777";

async function connect() {
  const hre = await createHardhatRuntimeEnvironment({
    plugins: [helpersPlugin, viemPlugin],
    networks: { fork: { type: "http", url: process.argv[2] } },
  });
  const { networkHelpers, viem, provider } = await hre.network.create("fork");
  return { helpers: networkHelpers, viem, provider, reader: await viem.getPublicClient() };
}

test("network helpers move time, set state and load fixtures", async () => {
  const { helpers, viem, reader } = await connect();
  async function rich() {
    await helpers.impersonateAccount(WHALE);
    await helpers.setBalance(WHALE, 10n ** 18n);
    return viem.getWalletClient(WHALE);
  }
  for (const _ of [1, 2]) {
    const whale = await helpers.loadFixture(rich);
    await whale.sendTransaction({ to: FRIEND, value: 4n });
    assert.equal(await reader.getBalance({ address: FRIEND }), 7n);
  }

  const [block, time] = [await helpers.time.latestBlock(), await helpers.time.latest()];
  assert((await helpers.time.increase(3600)) >= time + 3600);
  await helpers.time.increaseTo(time + 9000);
  await helpers.setPrevRandao(7n);
  await helpers.mine();
  assert.equal(BigInt((await reader.getBlock()).mixHash), 7n);
  await helpers.mineUpTo(block + 20);
  assert.equal(await helpers.time.latestBlock(), block + 20);

  await helpers.setCode(FRIEND, "0x00");
  await helpers.setStorageAt(FRIEND, 1, 9);
  assert.equal(BigInt(await helpers.getStorageAt(FRIEND, 1)), 9n);
});

test("viem's test client counts in the units that its user meant", async () => {
  const { viem, reader, provider } = await connect();
  const tester = await viem.getTestClient();
  await tester.setIntervalMining({ interval: 90 });
  assert.equal(await provider.request({ method: "anvil_getIntervalMining" }), 90);
  await tester.setBlockTimestampInterval({ interval: 5 });
  const before = (await reader.getBlock()).timestamp;
  await tester.mine({ blocks: 1 });
  assert.equal((await reader.getBlock()).timestamp, before + 5n);

  const [wallet] = await viem.getWalletClients();
  const hash = await wallet.sendTransaction({ to: WHALE, value: 1n });
  assert.equal(Object.keys((await tester.inspectTxpool()).pending).length, 1);
  await tester.dropTransaction({ hash });
  assert.deepEqual(await tester.getTxpoolStatus(), { pending: 0, queued: 0 });

  const state = await tester.dumpState();
  await tester.reset();
  await tester.loadState({ state });
  assert.equal(await reader.getBalance({ address: FRIEND }), 7n);
});
