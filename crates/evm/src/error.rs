//! Why a check could not be made. A difference between two runs is a value, never an error.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use alloy_primitives::Address;
use revm::context::result::InvalidTransaction;

use crate::account::Unknown;

/// The result of anything that can be kept from running.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Something that kept a check from being made, with its cause.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The system refused to read or write a file.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: String,
    },
    /// A file was read, and what it holds is wrong.
    #[error("{}: {cause}", path.display())]
    Invalid {
        /// The file or folder.
        path: PathBuf,
        /// The field and what is wrong with it.
        cause: String,
    },
    /// The manifest and the options do not add up to something that can run.
    #[error("{0}")]
    Config(String),
    /// A port could not be built, constructed or migrated to.
    #[error("{0}")]
    Port(String),
    /// A node failed, or its answers cannot be right.
    #[error("{0}")]
    Node(String),
    /// Upstream has none of the blocks that a fork can go back to.
    #[error(
        "upstream has none of the fork's recent blocks: it has reorganised too deeply, has fallen \
         far behind, or is another chain"
    )]
    NoCommonBlock,
    /// The transaction needs code that only Base's own nodes have.
    #[error("the transaction uses Base's native token precompile {0}, which cannot run locally")]
    Native(Address),
    /// The state of a fork has no answer for this, and may not take it for empty.
    #[error("upstream does not have {0}; follow a node, or set `unknown_is_empty`")]
    UnknownState(Unknown),
    /// The EVM refused the transaction before running it.
    #[error("the transaction is invalid on this state: {0}")]
    Rejected(InvalidTransaction),
}

impl Error {
    /// The error for a file whose content is wrong.
    pub fn invalid(path: &Path, cause: impl Display) -> Self {
        Self::Invalid { path: path.into(), cause: cause.to_string() }
    }
}

/// Names the file that a foreign error is about.
pub trait At<T> {
    /// The system refused to read or write `path`.
    fn io_at(self, path: &Path) -> Result<T>;
    /// What `path` holds is wrong.
    fn invalid_at(self, path: &Path) -> Result<T>;
}

impl<T, E: Display> At<T> for Result<T, E> {
    fn io_at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { path: path.into(), cause: cause.to_string() })
    }

    fn invalid_at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::invalid(path, cause))
    }
}

/// Returns a formatted `String` error unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+).into());
        }
    };
}
