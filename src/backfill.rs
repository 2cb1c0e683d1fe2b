//! State outside a recording. It is fetched once from a node and saved beside the recording, so
//! that the next run is offline.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alloy_primitives::{Address, B256, Bytes, U256};
use serde::{Deserialize, Serialize};

use crate::error::{At, Error, Result};
use crate::files::{self, MAX_RECORDING_BYTES};
use crate::mirage::Upstream;
use crate::recording::{Block, Case, Stored, parse};
use crate::rules::Rules;
use crate::world::{Account, Unknown, World, bytecode};

const VERSION: u32 = 1;

/// Each round reveals the next reads. A port that needs more than this is walking all of storage.
const MAX_ROUNDS: usize = 256;
const MAX_READS: usize = 4096;

/// A source of historical state.
pub(crate) trait Archive: Upstream {
    /// The `unknown` state as it was just before `case`, which is from `stored`.
    fn supply(&self, stored: &Stored, case: &Case, unknown: &[Unknown]) -> Result<World>;

    /// An account's code at the head.
    fn code(&self, address: Address) -> Result<Bytes>;

    /// A balance after the block `number`, on the chain of `block`. `None` if it has no such state.
    fn balance(&self, block: &Block, number: u64, address: Address) -> Result<Option<U256>>;
}

/// Completes recordings from what was saved, and from an archive if there is one.
#[derive(Debug, Default)]
pub struct Backfill {
    /// A node that cannot be used matters only to the trials that turn out to need one.
    archive: Option<Result<Arc<dyn Archive>>>,
}

/// A file of fetched state. Users commit these, so a change needs a new [`VERSION`].
#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Saved {
    version: u32,
    accounts: BTreeMap<Address, (U256, u64, B256)>,
    delegates: BTreeMap<Address, B256>,
    slots: BTreeMap<Address, BTreeMap<U256, U256>>,
    codes: Vec<Bytes>,
    block_hashes: BTreeMap<u64, B256>,
}

impl Backfill {
    /// Fetches from the node at `url`, if there is one.
    pub fn new(url: Option<&str>, rules: &Rules) -> Self {
        Self { archive: url.map(|url| connect(url, rules)) }
    }

    /// Gives `case` what has been saved for it, and fetches nothing.
    pub(crate) fn recall(&self, case: &mut Case) -> Result<()> {
        case.recorded.pre.fill(&read(&places(case)?)?);
        Ok(())
    }

    /// The node, as a chain to follow.
    pub(crate) fn upstream(&self) -> Option<Result<Arc<dyn Upstream>>> {
        Some(self.archive.clone()?.map(|node| node as _))
    }

    pub(crate) fn archive(&self) -> Option<&dyn Archive> {
        self.archive.as_ref()?.as_deref().ok()
    }

    /// Runs `check`, which also says what state it lacked, until it lacks none or no more is to be
    /// had. `case` gains what was found.
    pub fn complete<T>(
        &self,
        stored: &Stored,
        case: &mut Case,
        mut check: impl FnMut(&Case) -> Result<(T, Vec<Unknown>)>,
    ) -> Result<T> {
        let (mut result, mut lacks) = check(case)?;
        if lacks.is_empty() {
            return Ok(result);
        }
        let places = places(case)?;
        let saved = read(&places)?;
        if saved != World::default() {
            case.recorded.pre.fill(&saved);
            (result, lacks) = check(case)?;
        }
        let Some(archive) = &self.archive else { return Ok(result) };

        let (mut fetched, mut reads) = (World::default(), 0);
        let mut fetch = || -> Result<()> {
            for _ in 0..MAX_ROUNDS {
                reads += lacks.len();
                if lacks.is_empty() || reads > MAX_READS {
                    break;
                }
                let archive = archive.as_ref().map_err(Clone::clone);
                let supplied = archive
                    .and_then(|archive| archive.supply(stored, case, &lacks))
                    .map_err(|error| {
                        Error::Node(format!(
                            "{} is not in the recording, and fetching it failed: {error}",
                            lacks[0]
                        ))
                    })?;
                case.recorded.pre.fill(&supplied);
                fetched.fill(&supplied);
                let before = std::mem::take(&mut lacks);
                (result, lacks) = check(case)?;
                if lacks == before {
                    break;
                }
            }
            Ok(())
        };
        let ended = fetch();
        if fetched != World::default() {
            save(&places, fetched)?;
        }
        ended.map(|()| result)
    }
}

#[cfg(feature = "node")]
fn connect(url: &str, rules: &Rules) -> Result<Arc<dyn Archive>> {
    use crate::node::{Node, Recorder};
    Ok(Arc::new(Recorder::new(Node::new(url)?, rules.clone(), true)))
}

#[cfg(not(feature = "node"))]
fn connect(_: &str, _: &Rules) -> Result<Arc<dyn Archive>> {
    Err(Error::Config("this build of shadowtest lacks the `node` feature".into()))
}

/// Beside the recording, where it can be committed, and in the cache for read-only recordings.
fn places(case: &Case) -> Result<[PathBuf; 2]> {
    let header = &case.block.header;
    let name = format!("{}-{}-{:x}.json", header.number, case.recorded.index, case.block.hash);
    let beside = files::folder_of(&case.source).join(".fetched").join(&name);
    Ok([beside, files::cache_path("fetched")?.join(name)])
}

fn read(places: &[PathBuf]) -> Result<World> {
    let mut world = World::default();
    for path in places.iter().filter(|path| path.exists()) {
        let saved: Saved =
            parse(&files::text(&files::read(path, MAX_RECORDING_BYTES)?)).invalid_at(path)?;
        if saved.version != VERSION {
            return Err(Error::invalid(
                path,
                format!("version {} needs a newer shadowtest", saved.version),
            ));
        }
        for (address, (balance, nonce, code_hash)) in saved.accounts {
            world.accounts.insert(address, Account { balance, nonce, code_hash });
        }
        for (address, slots) in saved.slots {
            world.slots.extend(slots.into_iter().map(|(slot, value)| ((address, slot), value)));
        }
        saved.codes.into_iter().for_each(|code| _ = world.add_code(bytecode(code)));
        world.delegates.extend(saved.delegates);
        world.block_hashes.extend(saved.block_hashes);
    }
    Ok(world)
}

fn save(places @ [beside, cached]: &[PathBuf; 2], mut world: World) -> Result<()> {
    // Another port's trial may be saving what it fetched for the same transaction.
    let _lock = files::lock(&files::cache_path("fetched")?)?;
    world.fill(&read(places)?);
    let mut saved = Saved { version: VERSION, ..Saved::default() };
    for (address, account) in world.accounts {
        saved.accounts.insert(address, (account.balance, account.nonce, account.code_hash));
    }
    for ((address, slot), value) in world.slots {
        saved.slots.entry(address).or_default().insert(slot, value);
    }
    saved.codes.extend(world.codes.values().map(|code| code.original_bytes()));
    saved.codes.sort();
    saved.delegates.extend(world.delegates);
    saved.block_hashes.extend(world.block_hashes);
    let text = format!("{:#}\n", serde_json::json!(saved));

    let read_only =
        |folder: &Path| folder.metadata().is_ok_and(|folder| folder.permissions().readonly());
    let written = !beside.ancestors().nth(2).is_some_and(read_only)
        && files::write(beside, text.as_bytes()).is_ok();
    if written { Ok(()) } else { files::write(cached, text.as_bytes()) }
}
