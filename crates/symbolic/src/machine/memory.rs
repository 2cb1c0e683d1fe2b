//! Memory, as the list of what has been written where. Offsets and lengths are terms.

use alloy_primitives::U256;

use crate::data::{Chunk, Data};
use crate::outcome::Obstacle;
use crate::path::{Path, Stop};
use crate::term::{Term, Terms, ZERO};

/// A call that touches memory beyond this halts, since that would cost 3.5e13 gas.
const LIMIT: U256 = U256::from_limbs([1 << 32, 0, 0, 0]);

/// Memory up to here would cost 1.4e11 gas, so no real call gets further either. The room between
/// the two limits lets codes that lay out their memory differently both count as out of gas.
const AFFORDABLE: usize = 1 << 28;

const MAX_WRITES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Memory {
    /// The oldest is first.
    writes: Vec<Write>,
    /// The end of each access that may lie beyond what is affordable.
    far_ends: Vec<Term>,
    /// The end of the furthest access. It is kept only for a code that can ask for it.
    extent: Option<Term>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Write {
    start: Term,
    end: Term,
    chunk: Chunk,
}

/// A stretch of memory that an instruction may touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    pub(crate) start: Term,
    pub(crate) length: Term,
}

impl Memory {
    pub(crate) fn new(has_size: bool) -> Self {
        Self { extent: has_size.then_some(ZERO), ..Self::default() }
    }

    /// What `MSIZE` gives.
    pub(crate) fn size(&self, terms: &Terms) -> Option<Term> {
        Some(terms.mask(terms.add(self.extent?, terms.number(31)), !U256::from(31)))
    }

    /// Touches `length` bytes from `start` on.
    pub(crate) fn region(
        &mut self,
        path: &Path<'_>,
        start: Term,
        length: Term,
    ) -> Result<Region, Stop> {
        let (terms, region) = (path.terms, self.within_limit(path, start, length)?);
        if let Some(extent) = &mut self.extent {
            let end = terms.ite(
                terms.is_zero(region.length),
                ZERO,
                terms.add(region.start, region.length),
            );
            *extent = path.simplify(terms.ite(terms.lt(*extent, end), end, *extent));
        }
        Ok(region)
    }

    fn within_limit(&mut self, path: &Path<'_>, start: Term, length: Term) -> Result<Region, Stop> {
        let (terms, start, length) = (path.terms, path.simplify(start), path.simplify(length));
        let fits = |term| terms.le(term, terms.constant(LIMIT));
        if path.range(start).hi.saturating_add(path.range(length).hi) <= U256::from(AFFORDABLE) {
            return Ok(Region { start, length });
        }
        if !path.surely(fits(start)) && path.decide(terms.is_zero(length), Stop::Split)? {
            return Ok(Region { start: ZERO, length: ZERO });
        }
        if !(path.decide(fits(length), Stop::Ask)? && path.decide(fits(start), Stop::Ask)?) {
            return Err(Stop::Exhausted);
        }
        let end = terms.ite(terms.is_zero(length), ZERO, terms.add(start, length));
        if !self.far_ends.contains(&end) {
            self.far_ends.push(end);
        }
        Ok(Region { start, length })
    }

    /// Whether a real call could have paid for all that has been touched.
    pub(crate) fn is_affordable(&self, terms: &Terms) -> Term {
        terms.all(self.far_ends.iter().map(|end| terms.le(*end, terms.number(AFFORDABLE))))
    }

    pub(crate) fn write(
        &mut self,
        terms: &Terms,
        mut start: Term,
        data: &[Chunk],
    ) -> Result<(), Stop> {
        for &chunk in data.iter().filter(|chunk| chunk.length != ZERO) {
            let end = terms.add(start, chunk.length);
            self.writes.retain(|old| (old.start, old.end) != (start, end));
            self.writes.push(Write { start, end, chunk });
            start = end;
        }
        if self.writes.len() > MAX_WRITES { Err(Stop::Open(Obstacle::TooLarge)) } else { Ok(()) }
    }

    pub(crate) fn read(&self, path: &Path<'_>, region: Region) -> Result<Data, Stop> {
        let terms = path.terms;
        let mut data = Data::default();
        // Each part that is still to be read, with the number of writes that can show in it.
        let mut pending =
            vec![(region.start, terms.add(region.start, region.length), self.writes.len())];
        while let Some((start, end, visible)) = pending.pop() {
            if start == end {
                continue;
            }
            let Some(at) = self.latest(path, start, end, visible)? else {
                data.0.push(Chunk::zeros(terms.sub(end, start)));
                continue;
            };
            let write = self.writes[at];
            if !is_at_most(path, write.start, start)? {
                pending.extend([(write.start, end, at + 1), (start, write.start, at)]);
                continue;
            }
            let until = if is_at_most(path, end, write.end)? { end } else { write.end };
            data.0.push(write.chunk.part(
                terms,
                terms.sub(start, write.start),
                terms.sub(until, start),
            ));
            pending.push((until, end, at));
        }
        Ok(data)
    }

    /// The last of the `visible` writes that overlaps a part of memory, or at least touches it.
    fn latest(
        &self,
        path: &Path<'_>,
        start: Term,
        end: Term,
        visible: usize,
    ) -> Result<Option<usize>, Stop> {
        for (at, write) in self.writes[..visible].iter().enumerate().rev() {
            if is_surely_at_most(path, write.end, start)
                || is_surely_at_most(path, end, write.start)
            {
                continue;
            }
            if is_at_most(path, start, write.end)? && is_at_most(path, write.start, end)? {
                return Ok(Some(at));
            }
        }
        Ok(None)
    }
}

fn is_surely_at_most(path: &Path<'_>, a: Term, b: Term) -> bool {
    match (path.range(a), path.range(b)) {
        (of_a, of_b) if a == b || of_a.hi <= of_b.lo => true,
        (of_a, of_b) if of_a.lo > of_b.hi => false,
        _ => path.surely(path.terms.le(a, b)),
    }
}

/// Where `a` and `b` may be equal, either answer is right, and so that case needs no split.
fn is_at_most(path: &Path<'_>, a: Term, b: Term) -> Result<bool, Stop> {
    match () {
        () if is_surely_at_most(path, a, b) => Ok(true),
        () if is_surely_at_most(path, b, a) => Ok(false),
        () => path.decide(path.terms.le(a, b), Stop::Ask),
    }
}

/// `length` bytes of `data` from `start` on, all of which it has.
pub(super) fn part(path: &Path<'_>, data: &Data, start: Term, length: Term) -> Result<Data, Stop> {
    let (start, length) = (path.simplify(start), path.simplify(length));
    if let [only] = data.0[..] {
        return Ok(Data(vec![only.part(path.terms, start, length)]));
    }
    let mut memory = Memory::default();
    memory.write(path.terms, ZERO, &data.0)?;
    memory.read(path, Region { start, length })
}
