//! What tells one fork from another.

use alloy_primitives::{B256, hex, keccak256};
use serde::{Deserialize, Serialize};
use shadowtest_mirage::Mode;

use super::drive::Driver;
use super::kinship::ForkBlock;
use super::launch::Launch;

/// The upstream and settings that a fork began with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ForkOrigin {
    pub(super) upstream_id: u64,
    /// The hash of upstream's first block.
    pub(super) identity: Option<B256>,
    asked: Asked,
    /// A random number that tells each fresh fork from earlier ones.
    nonce: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Asked {
    chain_id: u64,
    from_block: Option<u64>,
    is_static: bool,
    /// The instance of a driven Anvil.
    anvil: Option<B256>,
}

impl ForkOrigin {
    /// The origin of a fresh fork of the upstream with this chain id and identity.
    pub(super) fn new(
        launch: &Launch,
        (upstream_id, identity): (u64, Option<B256>),
        driver: Option<&Driver>,
    ) -> Self {
        let asked = Asked {
            chain_id: launch.section.chain_id.unwrap_or(upstream_id),
            from_block: launch.section.from_block,
            is_static: launch.section.mode == Some(Mode::None),
            anvil: driver.map(|driver| driver.instance),
        };
        Self { upstream_id, identity, asked, nonce: fastrand::u64(..1 << 53) }
    }

    pub(super) fn chain_id(&self) -> u64 {
        self.asked.chain_id
    }

    /// Whether the upstream with this chain id and identity is its own. A node may lack the latter.
    pub(super) fn is_of(&self, (id, identity): (u64, Option<B256>)) -> bool {
        id == self.upstream_id
            && self.identity.zip(identity).is_none_or(|(own, other)| own == other)
    }

    /// Whether its state will do for a start that asks for `other`.
    pub(super) fn resumes_as(&self, other: &Self) -> bool {
        self.is_of((other.upstream_id, other.identity)) && self.settings() == other.settings()
    }

    /// A name for its state, which every start that could resume it arrives at.
    pub(super) fn name(&self) -> String {
        let key = serde_json::json!([self.upstream_id, self.identity, self.settings()]);
        format!("{}-{}", self.upstream_id, hex::encode(&keccak256(key.to_string())[..6]))
    }

    /// The settings that resume its state, in words. Upstream's URL is never kept, so upstream is
    /// named by its chain id and the fork's `block`.
    pub(super) fn resuming(&self, block: Option<ForkBlock>) -> String {
        let Asked { from_block, is_static, anvil, .. } = self.asked;
        let block = block.map(|it| format!(" whose block {} is {}", it.number, it.hash));
        format!(
            "an upstream of chain {}{}, {}, {} `--mode none`, and {}",
            self.upstream_id,
            block.unwrap_or_default(),
            from_block
                .map_or("without `--from-block`".into(), |it| format!("with `--from-block {it}`")),
            if is_static { "with" } else { "without" },
            if anvil.is_some() { "with the same `--anvil-url`" } else { "without `--anvil-url`" },
        )
    }

    /// What `anvil_metadata` calls the id of an instance, which a reset changes.
    pub(super) fn instance(&self) -> B256 {
        keccak256(self.nonce.to_be_bytes())
    }

    fn settings(&self) -> (Option<u64>, bool, Option<B256>) {
        (self.asked.from_block, self.asked.is_static, self.asked.anvil)
    }
}
