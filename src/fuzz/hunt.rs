//! Looking for a difference in a variant of the port, from calls that the unchanged port passed.

use std::sync::OnceLock;

use super::fuzzer::rigs;
use super::probe::Feedback;
use super::rig::Rig;
use super::search::{Find, Point, Search, Session, Stop};
use super::stage::Stages;
use super::{Cause, Fuzzer};
use crate::error::Result;
use crate::mutant::Reach;
use crate::port::Port;

/// A session from a corpus. The state before its last call is worked out when it is first needed.
pub(crate) struct Sample {
    session: Session,
    point: OnceLock<Result<Point>>,
}

/// A session from a corpus, with what its last call ran of the port.
#[derive(Debug)]
pub(crate) struct Witness {
    pub(crate) session: Session,
    pub(crate) reach: Reach,
    /// Lower for a call that shows more of what it worked out.
    pub(crate) rank: u8,
}

impl Sample {
    pub(crate) fn new(session: Session) -> Self {
        Self { session, point: OnceLock::new() }
    }
}

impl Fuzzer {
    /// Runs `samples` on `changed`, and then searches with this many `calls`: `near` the samples,
    /// or anywhere.
    pub(crate) fn hunt(
        &self,
        changed: &Port,
        samples: &[&Sample],
        calls: u64,
        near: bool,
    ) -> Result<Option<Cause>> {
        let known = self.known();
        for stages in &known.groups {
            let samples = samples.iter().filter(|sample| sample.session.group == stages.group);
            // In a spare world the unchanged port has passed its samples, and may not pass others.
            let calls = if stages.group == 0 { calls } else { 0 };
            if let Some(cause) =
                self.hunt_in(stages, changed, samples.copied().collect(), calls, near)?
            {
                return Ok(Some(cause));
            }
        }
        Ok(None)
    }

    fn hunt_in(
        &self,
        stages: &Stages,
        changed: &Port,
        samples: Vec<&Sample>,
        calls: u64,
        near: bool,
    ) -> Result<Option<Cause>> {
        if samples.is_empty() && stages.group > 0 {
            return Ok(None);
        }
        let mut rigs = rigs(stages, changed, &self.extension)?;
        let mut finds = Vec::new();
        for sample in samples {
            let (mut point, step) = self.point(stages, sample)?;
            let compared = rigs[point.session.stage].compare(
                &mut point.worlds,
                &step,
                &mut Feedback::deaf(),
            )?;
            if compared.failure.is_some() {
                return Ok(compared.failure);
            }
            finds.push(Find { point: point.into(), step });
        }
        if calls == 0 || (finds.is_empty() && near) {
            return Ok(None);
        }

        let mut search = Search::new(stages, rigs, 0, self.spec.steps());
        let found = if near {
            search.spend(calls, |search| search.around(&finds))?
        } else {
            search.explore(calls)?
        };
        let Some(Session { stage, mut steps, .. }) = found else { return Ok(None) };
        Ok(search.rigs[stage].first_failure(&mut steps, &mut 0)?.map(|(.., cause)| cause))
    }

    fn point(&self, stages: &Stages, sample: &Sample) -> Result<(Point, super::Step)> {
        let Session { group, stage, steps } = &sample.session;
        let (last, history) =
            steps.split_last().map(|(last, history)| (last.clone(), history)).unwrap_or_default();
        let point = sample.point.get_or_init(|| {
            let mut rig =
                Rig::new(&stages.all[*stage], &stages.catalog, &self.port, &self.extension)?;
            let mut point = Point::new(*group, *stage, &rig);
            for step in history {
                let compared = rig.compare(&mut point.worlds, step, &mut Feedback::deaf())?;
                point.advance(step.clone(), &compared);
            }
            Ok(point)
        });
        Ok((point.clone()?, last))
    }
}

impl Search<'_> {
    /// Varies one of `finds`, in its own state or in one a few calls on.
    fn around(&mut self, finds: &[Find]) -> Result<(), Stop> {
        // The likeliest come first.
        let find = &finds[self.dice.below(finds.len()).min(self.dice.below(finds.len()))];
        if self.dice.one_in(16) {
            self.attempts.clear();
            return self.solve(find);
        }
        let mut point = Point::clone(&find.point);
        for _ in 0..self.dice.below(6) {
            self.wander(&mut point)?;
        }
        for _ in 0..8 {
            let step = super::Step { time: find.step.time.max(point.time), ..find.step.clone() };
            let mut varied = self.vary(&point, step);
            if let Some(earlier) =
                self.dice.pick(&point.session.steps).filter(|_| self.dice.one_in(3))
            {
                self.generator(&point).follow(earlier, &mut varied);
            }
            self.take_step(&mut point, varied)?;
        }
        Ok(())
    }
}
