//! Strings of bytes whose lengths and contents are terms.

use alloy_primitives::U256;

use crate::outcome::Obstacle;
use crate::path::{Path, Stop};
use crate::term::{Bits, Buffer, FALSE, Input, Op, Term, Terms, ZERO};

/// Data of a constant length is handled word by word up to this many bytes.
const MAX_WORDWISE: usize = 1 << 16;

/// `length` bytes of a source, from `offset` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Chunk {
    pub(crate) source: Source,
    pub(crate) offset: Term,
    pub(crate) length: Term,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Zeros,
    /// The 32 bytes of a word. A chunk never reaches past them.
    Word(Term),
    /// A buffer, followed by zeros without end.
    Buffer(Buffer),
}

/// Chunks in order, some of which may be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Data(pub(crate) Vec<Chunk>);

impl Chunk {
    pub(crate) fn zeros(length: Term) -> Self {
        Self { source: Source::Zeros, offset: ZERO, length }
    }

    /// The first `length` bytes of `word`.
    pub(crate) fn word(word: Term, length: Term) -> Self {
        match word {
            ZERO => Self::zeros(length),
            _ => Self { source: Source::Word(word), offset: ZERO, length },
        }
    }

    pub(crate) fn buffer(buffer: Buffer, offset: Term, length: Term) -> Self {
        Self { source: Source::Buffer(buffer), offset, length }
    }

    pub(crate) fn part(self, terms: &Terms, skipped: Term, length: Term) -> Self {
        match self.source {
            Source::Zeros => Self::zeros(length),
            source => Self { source, offset: terms.add(self.offset, skipped), length },
        }
    }

    /// The chunk as four words, which can be arguments of a function.
    fn described(self, terms: &Terms) -> [Term; 4] {
        let (kind, word) = match self.source {
            Source::Zeros => (0, ZERO),
            Source::Word(word) => (1, word),
            Source::Buffer(Buffer::Calldata) => (2, ZERO),
            Source::Buffer(Buffer::Answer(call)) => (3, terms.number(call as usize)),
        };
        [terms.number(kind), word, self.offset, self.length]
    }

    pub(crate) fn described_by(terms: &Terms, &[kind, word, offset, length]: &[Term; 4]) -> Self {
        let source = match (terms.small(kind), terms.small(word)) {
            (Some(1), _) => Source::Word(word),
            (Some(2), _) => Source::Buffer(Buffer::Calldata),
            (Some(3), Some(call)) => Source::Buffer(Buffer::Answer(call as u32)),
            _ => Source::Zeros,
        };
        Self { source, offset, length }
    }

    fn byte(self, terms: &Terms, index: Term) -> Term {
        let at = terms.add(self.offset, index);
        match self.source {
            Source::Zeros => ZERO,
            Source::Word(word) => terms.byte(at, word),
            Source::Buffer(buffer) => terms.shr(terms.input(Input::Word(buffer), &[at]), 248),
        }
    }
}

impl Data {
    pub(crate) fn constant(terms: &Terms, bytes: &[u8]) -> Self {
        let chunk = |bytes: &[u8]| {
            let word = U256::from_be_slice(bytes) << (256 - 8 * bytes.len());
            Chunk::word(terms.constant(word), terms.number(bytes.len()))
        };
        Self(bytes.chunks(32).map(chunk).collect())
    }

    pub(crate) fn length(&self, terms: &Terms) -> Term {
        self.0.iter().fold(ZERO, |total, chunk| terms.add(total, chunk.length))
    }

    /// Its bytes as words, the last padded with zeros. All lengths must have few values.
    pub(crate) fn words(&self, path: &Path<'_>) -> Result<Vec<Term>, Stop> {
        let terms = path.terms;
        let (mut words, mut position) = (Vec::<Bits>::new(), 0);
        for chunk in &self.0 {
            let length = path.small(chunk.length)?;
            if position + length > MAX_WORDWISE {
                return Err(Stop::Open(Obstacle::TooLarge));
            }
            words.resize((position + length).div_ceil(32), Bits::default());
            for done in (0..length).step_by(32) {
                let (word, skipped) = match chunk.source {
                    Source::Zeros => break,
                    Source::Word(word) => (word, path.small(chunk.offset)?),
                    Source::Buffer(buffer) => {
                        let at = terms.add(chunk.offset, terms.number(done));
                        (terms.input(Input::Word(buffer), &[at]), 0)
                    }
                };
                let (bits, count, at) =
                    (terms.bits(word), (length - done).min(32), position + done);
                // Only an impossible path can ask for more than the word has.
                let after = 32usize
                    .checked_sub(skipped + count)
                    .ok_or(Stop::Open(Obstacle::NotConstant))?;
                let first = count.min(32 - at % 32);
                let rest = count - first;
                words[at / 32].place(
                    &bits,
                    8 * (after + rest),
                    8 * first,
                    8 * (32 - at % 32 - first),
                );
                if rest > 0 {
                    words[at / 32 + 1].place(&bits, 8 * after, 8 * rest, 8 * (32 - rest));
                }
            }
            position += length;
        }
        Ok(words.into_iter().map(|bits| terms.pack(bits)).collect())
    }

    /// Its length, if that is constant and short enough for [`Self::words`].
    pub(crate) fn constant_length(&self, path: &Path<'_>) -> Option<usize> {
        path.terms.small(path.simplify(self.length(path.terms))).filter(|it| *it <= MAX_WORDWISE)
    }

    pub(crate) fn keccak(&self, path: &Path<'_>) -> Result<Term, Stop> {
        let terms = path.terms;
        if let Some(length) = self.constant_length(path) {
            return Ok(terms.op(Op::Keccak(length), &self.words(path)?));
        }
        let described = self.normal(path)?.0.into_iter().flat_map(|chunk| chunk.described(terms));
        Ok(terms.input(Input::Digest, &Vec::from_iter(described)))
    }

    /// A condition that can hold if `self` and `other` differ, and that never does if they do not.
    /// `index` must be free, since it may stand for the position at which they differ.
    pub(crate) fn differs(&self, other: &Self, path: &Path<'_>, index: Term) -> Result<Term, Stop> {
        let terms = path.terms;
        if self == other {
            return Ok(FALSE);
        }
        let (a, b) = (self.normal(path)?, other.normal(path)?);
        let lengths = terms.ne(a.length(terms), b.length(terms));
        if a == b || path.surely(lengths) {
            return Ok(lengths);
        }
        // A short string is compared for each of its lengths, which is quicker than the solver.
        let contents = match a.words(path).and_then(|words| Ok((words, b.words(path)?))) {
            Ok((a, b)) => terms.any(a.into_iter().zip(b).map(|(a, b)| terms.ne(a, b))),
            Err(Stop::Open(_)) => terms.all([
                terms.lt(index, a.length(terms)),
                terms.ne(a.byte(terms, index), b.byte(terms, index)),
            ]),
            Err(stop) => return Err(stop),
        };
        Ok(terms.any([lengths, contents]))
    }

    /// The same bytes, cut into chunks in a way that depends little on how they were written.
    pub(crate) fn normal(&self, path: &Path<'_>) -> Result<Self, Stop> {
        let terms = path.terms;
        let mut merged = Vec::<Chunk>::new();
        for chunk in &self.0 {
            let [offset, length] = [chunk.offset, chunk.length].map(|it| path.simplify(it));
            let chunk = match chunk.source {
                Source::Word(word) => Chunk { offset, ..Chunk::word(path.simplify(word), length) },
                source => Chunk { source, offset, length },
            };
            let chunk = chunk.part(terms, ZERO, length);
            match merged.last_mut() {
                _ if length == ZERO => {}
                Some(last) if last.part(terms, last.length, length) == chunk => {
                    last.length = terms.add(last.length, length);
                }
                _ => merged.push(chunk),
            }
        }
        let is_fixed = |chunk: &Chunk| {
            terms.small(chunk.length).is_some_and(|length| length <= 1024)
                && (terms.value(chunk.offset).is_some() || !matches!(chunk.source, Source::Word(_)))
        };
        let mut normal = Vec::new();
        for run in merged.chunk_by(|a, b| is_fixed(a) && is_fixed(b)) {
            let run = Self(run.into());
            let Some(length) = run.constant_length(path).filter(|_| is_fixed(&run.0[0])) else {
                normal.extend(run.0);
                continue;
            };
            normal.extend((0..).step_by(32).zip(run.words(path)?).map(|(at, word)| {
                Chunk::word(path.simplify(word), terms.number((length - at).min(32)))
            }));
        }
        Ok(Self(normal))
    }

    /// Its first four bytes as a number, padded with zeros.
    pub(crate) fn selector(&self, terms: &Terms) -> Term {
        let bytes = (0..4).map(|at| terms.shl(self.byte(terms, terms.number(at)), 24 - 8 * at));
        bytes.fold(ZERO, |selector, byte| terms.or(selector, byte))
    }

    /// The byte at `index`, or zero past the end.
    pub(crate) fn byte(&self, terms: &Terms, index: Term) -> Term {
        let mut end = self.length(terms);
        self.0.iter().rev().fold(ZERO, |later, chunk| {
            let is_within = terms.lt(index, end);
            end = terms.sub(end, chunk.length);
            terms.ite(is_within, chunk.byte(terms, terms.sub(index, end)), later)
        })
    }
}
