//! An attempt at a proof, kept in the cache under all that it depends on.

use std::path::Path;

use alloy_primitives::keccak256;
use shadowtest_recording::files;
use shadowtest_symbolic::{Budget, Obstacle, Outcome, Problem, VERSION, prove};

use crate::solver::solver;

/// What comes of `problem`, short of running any counterexample.
pub(crate) fn attempt(problem: &Problem, budget: Budget) -> Outcome {
    let program = solver().and_then(|solver| solver.program.metadata().ok());
    let program = program.map(|file| (file.len(), file.modified().ok()));
    let key =
        keccak256(format!("{:?}", (env!("CARGO_PKG_VERSION"), VERSION, problem, budget, program)));
    let path = files::cache_path(format!("proofs/{key:x}.json")).ok();
    let read = |path: &Path| serde_json::from_slice(&files::read(path, 1 << 10).ok()?).ok();
    path.as_deref().and_then(read).unwrap_or_else(|| {
        let outcome = prove(problem, budget, solver(), None);
        // A solver that has failed may work next time. A cache that cannot be written only costs time.
        if let Some(path) =
            path.filter(|_| !matches!(outcome, Outcome::Open(Obstacle::NoSolver(_))))
        {
            let _ = files::write(&path, &serde_json::to_vec(&outcome).unwrap_or_default());
        }
        outcome
    })
}
