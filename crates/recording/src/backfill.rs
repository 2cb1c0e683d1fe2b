//! State outside a recording. It is fetched once from a node and saved beside the recording, so
//! that the next run is offline.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alloy_primitives::{Address, B256, Bytes, U256, keccak256};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use shadowtest_evm::{At, Error, Result, Unknown, World, WorldJson};

use crate::block::Block;
use crate::case::Case;
use crate::files;
use crate::files::MAX_RECORDING_BYTES;
use crate::json::parse;
use crate::set::{RecordingSet, Stored};
use crate::upstream::Upstream;

const VERSION: u32 = 1;

/// Each round reveals the next reads. A port that needs more than this is walking all of storage.
const MAX_ROUNDS: usize = 256;
/// The most slots and accounts that one check fetches.
pub const MAX_READS: usize = 4096;

/// A source of historical state.
pub trait Archive: Upstream {
    /// The `unknown` state as it was just before `case`, which is from `stored`.
    fn supply(&self, stored: &Stored, case: &Case, unknown: &[Unknown]) -> Result<World>;

    /// The `unknown` state as `block` left it.
    fn supply_after(&self, block: &Block, unknown: &[Unknown]) -> Result<World>;

    /// An account's code at the head.
    fn code(&self, address: Address) -> Result<Bytes>;

    /// A balance after the block `number`, on the chain of `block`. `None` if it has no such state.
    fn balance(&self, block: &Block, number: u64, address: Address) -> Result<Option<U256>>;
}

/// Completes recordings from what was saved, and from an archive if there is one.
#[derive(Clone, Debug, Default)]
pub struct Backfill {
    /// The archive or its error, which matters only to the trials that turn out to need a node.
    archive: Option<Result<Arc<dyn Archive>>>,
}

/// A file of fetched state. Users commit these, so a change needs a new [`VERSION`].
#[derive(Deserialize, Serialize)]
struct Saved {
    version: u32,
    #[serde(flatten)]
    state: WorldJson,
}

/// A file of fetched state: beside the recording, where it can be committed, and in the cache for
/// read-only recordings.
#[derive(Debug)]
pub struct FetchedFile([PathBuf; 2]);

impl Backfill {
    /// Fetches from `archive`, if there is one.
    pub fn new(archive: Option<Result<Arc<dyn Archive>>>) -> Self {
        Self { archive }
    }

    /// Gives `case` what has been saved for it, and fetches nothing.
    pub fn recall(&self, case: &mut Case) -> Result<()> {
        case.recorded.pre.fill(&FetchedFile::before(case)?.read()?);
        Ok(())
    }

    /// The node, as a chain to follow.
    pub fn upstream(&self) -> Option<Result<Arc<dyn Upstream>>> {
        Some(self.archive.clone()?.map(|node| node as _))
    }

    /// The node, if one was named and can be used.
    pub fn archive(&self) -> Option<&dyn Archive> {
        self.node()?.ok()
    }

    /// The node that was named, or why it cannot be used.
    pub fn node(&self) -> Option<Result<&dyn Archive>> {
        Some(self.archive.as_ref()?.as_deref().map_err(Clone::clone))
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
        let file = FetchedFile::before(case)?;
        let saved = file.read()?;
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
            file.add(fetched)?;
        }
        ended.map(|()| result)
    }
}

impl FetchedFile {
    /// The file for the state just before a transaction.
    fn before(case: &Case) -> Result<Self> {
        Self::new(&case.source, &case.block, case.recorded.index)
    }

    /// The file for a state of `block`, which is recorded in `source`. `subject` says which state.
    pub fn new(source: &Path, block: &Block, subject: impl Display) -> Result<Self> {
        let name = format!("{}-{subject}-{:x}.json", block.header.number, block.hash);
        let beside = files::folder_of(source).join(".fetched").join(&name);
        Ok(Self([beside, files::cache_path("fetched")?.join(name)]))
    }

    /// All that has been saved.
    pub fn read(&self) -> Result<World> {
        let mut world = World::default();
        for path in self.0.iter().filter(|path| path.exists()) {
            let text = files::read(path, MAX_RECORDING_BYTES)?;
            let saved: Saved = parse(&files::text(&text)).invalid_at(path)?;
            if saved.version != VERSION {
                let cause = format!("version {} needs a newer shadowtest", saved.version);
                return Err(Error::invalid(path, cause));
            }
            world.fill(&saved.state.into());
        }
        Ok(world)
    }

    /// Adds `world` to the state that has been saved.
    pub fn add(&self, mut world: World) -> Result<()> {
        // Another port's trial may be adding to the same file.
        let _lock = files::lock(&files::cache_path("fetched")?)?;
        world.fill(&self.read()?);
        let saved = Saved { version: VERSION, state: world.into() };
        let text = format!("{:#}\n", serde_json::json!(saved));

        let [beside, cached] = &self.0;
        let read_only =
            |folder: &Path| folder.metadata().is_ok_and(|folder| folder.permissions().readonly());
        let written = !beside.ancestors().nth(2).is_some_and(read_only)
            && files::write(beside, text.as_bytes()).is_ok();
        if written { Ok(()) } else { files::write(cached, text.as_bytes()) }
    }
}

/// A hash that changes whenever the state fetched for these recordings does.
pub fn fetched_fingerprint(recordings: &RecordingSet) -> Result<B256> {
    let sources = recordings.readable.iter().map(|stored| files::folder_of(stored.source()));
    let beside = sources.unique().map(|folder| folder.join(".fetched"));
    let folders = beside.chain([files::cache_path("fetched")?]);
    let entries = folders.flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
    let stamps = entries.filter_map(|entry| {
        let file = entry.metadata().ok()?;
        Some((entry.path(), file.len(), file.modified().ok()))
    });
    Ok(keccak256(format!("{:?}", stamps.sorted().collect_vec())))
}
