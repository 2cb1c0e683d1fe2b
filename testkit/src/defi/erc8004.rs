//! ERC-8004 registries of our own, with the standard's signatures. Its authors publish no package.

use alloy_primitives::{Address, B256};
use serde_json::Value;

use super::setup::{Setup, own};
use super::{action, query};
use crate::Anvil;

/// An identity registry and its reputation registry.
#[derive(Clone, Copy, Debug)]
pub struct Registries {
    /// Numbers agents from 0.
    pub identity: Address,
    /// Numbers each client's feedback on an agent from 1.
    pub reputation: Address,
}

impl Registries {
    /// Deploys both, empty.
    pub fn deploy(anvil: &Anvil) -> Self {
        let mut setup = Setup::new(anvil);
        let identity = setup.create(&own("Identity"), "", &[]);
        let reputation = setup.create(&own("Reputation"), "address", &[&identity]);
        setup.mine();
        Self { identity, reputation }
    }

    /// Registers the next agent as the sender's.
    pub fn register(&self, from: Address, uri: &str) -> Value {
        action(from, self.identity, "register(string)", &[&uri])
    }

    /// Rates an agent, and reverts if there is none or it is the sender's own.
    pub fn give_feedback(&self, from: Address, agent: u64, value: i128, tag: &str) -> Value {
        action(
            from,
            self.reputation,
            "giveFeedback(uint256,int128,uint8,string,string,string,string,bytes32)",
            &[&agent, &value, &0, &tag, &"", &"", &"", &B256::ZERO],
        )
    }

    /// Asks for an agent's owner, word 0, and reverts if there is no such agent.
    pub fn owner_of(&self, agent: u64) -> Value {
        query(self.identity, "ownerOf(uint256)", &[&agent])
    }

    /// Asks for an agent's URI, whose length is word 1 and whose text starts at word 2.
    pub fn uri(&self, agent: u64) -> Value {
        query(self.identity, "tokenURI(uint256)", &[&agent])
    }

    /// Asks who has rated an agent: their count is word 1, and they start at word 2.
    pub fn clients(&self, agent: u64) -> Value {
        query(self.reputation, "getClients(uint256)", &[&agent])
    }

    /// Asks how often a client has rated an agent, which is word 0.
    pub fn last_index(&self, agent: u64, client: Address) -> Value {
        query(self.reputation, "getLastIndex(uint256,address)", &[&agent, &client])
    }

    /// Asks for one of those ratings, whose value is word 0.
    pub fn feedback(&self, agent: u64, client: Address, index: u64) -> Value {
        query(self.reputation, "readFeedback(uint256,address,uint64)", &[&agent, &client, &index])
    }
}
