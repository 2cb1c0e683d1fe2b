//! Turning recordings of any form into packs that are small enough to commit.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use shadowtest_evm::{At, Error, Result};

use crate::block::Recording;
use crate::files;
use crate::pack::PackWriter;
use crate::source::Source;

/// What [`pack`] wrote.
#[derive(Clone, Debug, Default)]
pub struct Packed {
    /// The packs.
    pub files: Vec<PathBuf>,
    /// Their size together.
    pub bytes: u64,
    /// The recordings in them.
    pub recordings: usize,
    /// The number of transactions in those recordings.
    pub transactions: usize,
}

/// Packs every recording under `source`. A `destination` that ends in `.pack` becomes one file,
/// and any other a folder of packs named after their blocks. Nothing is written unless every
/// recording can be read, and no file is replaced by a different one.
pub fn pack(source: &Path, destination: &Path) -> Result<Packed> {
    let sources: Vec<_> = Source::find(source, |_| true).into_iter().collect::<Result<_>>()?;
    let one_file = destination.extension().is_some_and(|extension| extension == "pack");
    let near = files::create_parent(destination)?;
    let staging = files::scratch().tempdir_in(near).io_at(near)?;
    let mut series = PackSeries { staging: staging.path(), open: None, packed: Packed::default() };
    let mut add = |recording: Recording| series.add(&recording, one_file);

    // JSON is parsed a few blocks ahead. A pack may hold a great many, so it is streamed.
    for batch in sources.chunks(4 * rayon::current_num_threads()) {
        let parse = |source: &Source| {
            let mut recordings = Vec::new();
            if !matches!(source, Source::Pack(_)) {
                source.read(|recording| {
                    recordings.push(recording);
                    Ok(())
                })?;
            }
            Ok(recordings)
        };
        let parsed: Vec<_> = batch.par_iter().map(parse).collect::<Result<_>>()?;
        for (source, recordings) in batch.iter().zip(parsed) {
            match source {
                Source::Pack(_) => source.read(&mut add)?,
                _ => recordings.into_iter().try_for_each(&mut add)?,
            }
        }
    }
    series.close()?;

    let mut packed = series.packed;
    if packed.recordings == 0 {
        return Err(Error::invalid(source, "holds no recordings"));
    }
    let place = |name: &PathBuf| if one_file { destination.into() } else { destination.join(name) };
    let moves: Vec<_> =
        packed.files.iter().map(|name| (staging.path().join(name), place(name))).collect();
    for (staged, path) in &moves {
        files::check_free(path, &std::fs::read(staged).io_at(staged)?)?;
    }
    for (staged, path) in &moves {
        files::create_parent(path)?;
        std::fs::rename(staged, path).io_at(path)?;
    }
    packed.files = moves.into_iter().map(|(_, path)| path).collect();
    Ok(packed)
}

/// The packs that are finished, by name in the staging folder, and the one being filled.
struct PackSeries<'a> {
    staging: &'a Path,
    open: Option<(PackWriter, RangeInclusive<u64>)>,
    packed: Packed,
}

impl PackSeries<'_> {
    fn add(&mut self, recording: &Recording, one_file: bool) -> Result<()> {
        let number = recording.block.header.number;
        let (writer, blocks) =
            self.open.get_or_insert_with(|| (PackWriter::small(), number..=number));
        writer.add(recording)?;
        *blocks = number.min(*blocks.start())..=number.max(*blocks.end());
        self.packed.recordings += 1;
        self.packed.transactions += recording.transactions.len();
        if writer.is_full() && !one_file { self.close() } else { Ok(()) }
    }

    fn close(&mut self) -> Result<()> {
        let Some((writer, blocks)) = self.open.take() else { return Ok(()) };
        let mut name = PathBuf::from(PackWriter::name_for(&blocks));
        if self.packed.files.contains(&name) {
            name.set_extension(format!("{}.pack", self.packed.files.len()));
        }
        self.packed.bytes += writer.write(&self.staging.join(&name))?;
        self.packed.files.push(name);
        Ok(())
    }
}
