//! The shadow trials of one port. Each transaction runs once, for its own trial or for the summary.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rayon::prelude::*;
use shadowtest::port::{Port, PortSpec};
use shadowtest::recording::{Library, Stored};
use shadowtest::report;
use shadowtest::shadow::{Summary, shadow};

pub(crate) struct Shadows {
    spec: PortSpec,
    port: OnceLock<Result<Port, String>>,
    transactions: Vec<Shadowed>,
    unreadable: usize,
    summary: Mutex<Summary>,
    summary_text: OnceLock<String>,
}

struct Shadowed {
    stored: Arc<Stored>,
    position: usize,
    verdict: OnceLock<Result<(), String>>,
}

impl Shadows {
    pub(crate) fn new(spec: &PortSpec, library: &Library) -> Self {
        let loading =
            library.transactions().filter(|(stored, at)| spec.target.is_loaded_by(stored, *at));
        let transactions = loading.map(|(stored, position)| Shadowed {
            stored: stored.clone(),
            position,
            verdict: OnceLock::new(),
        });
        Self {
            spec: spec.clone(),
            port: OnceLock::new(),
            transactions: transactions.collect(),
            unreadable: library.unreadable.len(),
            summary: Mutex::default(),
            summary_text: OnceLock::new(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.spec.name
    }

    pub(crate) fn transactions(&self) -> impl Iterator<Item = (&Stored, usize)> {
        self.transactions.iter().map(|tx| (&*tx.stored, tx.position))
    }

    pub(crate) fn verdict(&self, at: usize) -> Result<(), String> {
        let port = self.port()?;
        let Shadowed { stored, position, verdict } = &self.transactions[at];
        let judge = || {
            let shadowed = stored.case(*position).and_then(|case| Ok((shadow(&case, port)?, case)));
            self.summary
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .add(shadowed.as_ref().ok().map(|(shadow, _)| shadow));
            let (shadow, case) = shadowed.map_err(|error| error.to_string())?;
            report::failure(&case, &shadow, port).map_or(Ok(()), Err)
        };
        verdict.get_or_init(judge).clone()
    }

    /// Runs whatever has not run in this process, and fails if the port never did.
    pub(crate) fn summarise(&self, cause: Option<&str>) -> Result<(), String> {
        let port = self.port()?;
        (0..self.transactions.len()).into_par_iter().for_each(|at| _ = self.verdict(at));
        let summary = self.summary.lock().unwrap_or_else(PoisonError::into_inner);
        let mut text = summary.text(port);
        if self.unreadable > 0 {
            text += &format!(
                "  warning: {} recordings could not be read; see the replay:: trials\n",
                self.unreadable
            );
        }
        let _ = self.summary_text.set(text);
        if summary.ran > 0 {
            return Ok(());
        }
        let target = port.target;
        Err(match (cause, summary.unchecked()) {
            (Some(cause), _) => format!("nothing was checked: {cause}"),
            (_, 1..) => "nothing was checked: the shadow:: trials say why".into(),
            _ => format!(
                "nothing was checked: no recorded transaction runs {target}. Check what the port \
                 replaces, or record some that do with `shadowtest fetch blocks --touching`"
            ),
        })
    }

    /// There once the summary's trial has run.
    pub(crate) fn summary_text(&self) -> Option<&str> {
        self.summary_text.get().map(String::as_str)
    }

    fn port(&self) -> Result<&Port, String> {
        let port = self.port.get_or_init(|| self.spec.load().map_err(|error| error.to_string()));
        port.as_ref().map_err(Clone::clone)
    }
}
