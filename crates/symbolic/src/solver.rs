//! The z3 program, driven through its pipes. Anything but a clear answer counts as no answer.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use alloy_primitives::U256;
use alloy_primitives::map::HashMap;
use itertools::Itertools;

use crate::guess::guesses;
use crate::smt::{Encoding, Script};
use crate::term::{Node, Op, Term, Terms, Values};

/// Budgets are in z3's steps. These limits only end a solver that has stopped counting them.
const LAST_RESORT: [&str; 3] = ["-t:20000", "-T:300", "-memory:2048"];

/// What one question costs beyond the steps that z3 counts and its length, so that their number is bounded too.
const STEPS_PER_QUESTION: u64 = 5_000;

/// The steps of z3 get slower as a question grows past this many bytes, so it gets fewer of them.
const LONG_SCRIPT: u64 = 12_000;

/// The operations that bit vectors are better at than integers.
const BITWISE: [Op; 7] = [Op::And, Op::Or, Op::Xor, Op::Shl, Op::Shr, Op::Sar, Op::Clz];

/// The z3 program.
#[derive(Clone, Debug)]
pub struct Solver {
    /// Where it is.
    pub program: PathBuf,
}

pub(crate) enum Answer {
    /// The values of the inputs and the hashes, unless the check was rough.
    Possible(HashMap<Term, U256>),
    /// Some of the facts that cannot hold together.
    Impossible(Vec<Term>),
    Unknown,
}

/// Each proof has a process of its own, so that its answers do not depend on other proofs.
pub(crate) struct Session<'a> {
    solver: Option<&'a Solver>,
    process: Option<Process>,
    /// The steps that are left, for all questions together.
    pub(crate) steps: u64,
    most_per_question: u64,
}

struct Process {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    steps: u64,
}

impl<'a> Session<'a> {
    pub(crate) fn new(solver: Option<&'a Solver>, steps: u64) -> Self {
        Self { solver, process: None, steps, most_per_question: steps / 8 }
    }

    pub(crate) fn has_solver(&self) -> bool {
        self.solver.is_some()
    }

    /// Whether `facts` can all hold if products and quotients are left abstract. That is quick, and
    /// enough for most contradictions.
    pub(crate) fn check_roughly(&mut self, terms: &Terms, facts: &[Term]) -> Answer {
        let script = Script::new(terms, &terms.closure(facts.iter().copied()), Encoding::Linear);
        self.ask(&script, facts, &[]).unwrap_or(Answer::Unknown)
    }

    /// Whether `facts` can all hold. A model also has the inputs of the terms to `watch`.
    pub(crate) fn check(&mut self, terms: &Terms, facts: &[Term], watch: &[Term]) -> Answer {
        let closure = terms.closure(facts.iter().chain(watch).copied());
        let is_free =
            |it: &Term| matches!(*terms.node(*it), Node::Input(..) | Node::Op(Op::Keccak(_), _));
        let wanted = closure.iter().copied().filter(is_free).collect_vec();
        let mut ask = |facts: &[Term], encoding| {
            let closure = terms.closure(facts.iter().chain(watch).copied());
            self.ask(&Script::new(terms, &closure, encoding), facts, &wanted)
                .unwrap_or(Answer::Unknown)
        };
        let is_true = |model: &_| {
            let values = Values::new(terms, &closure, model, |_| false);
            facts.iter().all(|fact| !values.of(*fact).is_zero())
        };
        let rough = match ask(facts, Encoding::Linear) {
            Answer::Possible(model) if !is_true(&model) => model,
            answer => return answer,
        };
        let values = Values::new(terms, &closure, &rough, |_| false);
        let applies = |ops: &[Op]| {
            closure.iter().any(|it| ops.iter().any(|op| terms.operands(*op, *it).is_some()))
        };
        let mut answer = Answer::Possible(rough);
        if Script::new(terms, &closure, Encoding::Linear).is_nonlinear {
            answer = ask(facts, Encoding::Integers);
        }
        if let Answer::Unknown = answer {
            let guesses = guesses(terms, facts, &closure, &|term| values.of(term));
            let mut answers =
                guesses.into_iter().map(|guess| ask(&[facts, &guess].concat(), Encoding::Integers));
            answer = answers.find(|it| matches!(it, Answer::Possible(_))).unwrap_or(answer);
        }
        let is_settled = matches!(&answer, Answer::Possible(model) if is_true(model))
            || matches!(answer, Answer::Impossible(_));
        match (!is_settled && applies(&BITWISE)).then(|| ask(facts, Encoding::BitVectors)) {
            None | Some(Answer::Unknown) => answer,
            Some(better) => better,
        }
    }

    fn ask(&mut self, script: &Script<'_>, facts: &[Term], wanted: &[Term]) -> Option<Answer> {
        self.steps = self.steps.saturating_sub(STEPS_PER_QUESTION + script.text.len() as u64);
        let most = self.most_per_question * LONG_SCRIPT / LONG_SCRIPT.max(script.text.len() as u64);
        let limit = Some(self.steps.min(most)).filter(|limit| *limit > 0)?;
        // A solver that fails is not put back, and counts as missing from then on.
        let solver = self.solver.take()?;
        let mut process = self.process.take().or_else(|| Process::start(solver))?;
        let facts = facts.iter().copied().unique().collect_vec();
        let named = facts.iter().enumerate().format_with("\n", |(at, fact), f| {
            f(&format_args!(
                "(declare-const f{at} Bool) (assert (=> f{at} {}))",
                script.bool(*fact)
            ))
        });
        let names = (0..facts.len()).format_with(" ", |at, f| f(&format_args!("f{at}")));
        let said = process.send(&format!(
            "(set-option :rlimit 0) (push)\n{}{named}\n(set-option :rlimit {limit}) \
             (check-sat-assuming ({names})) (set-option :rlimit 0) (get-info :rlimit)",
            script.text
        ))?;
        let (verdict, rest) = said.split_once('\n')?;
        let steps =
            rest.trim().strip_prefix("(:rlimit ")?.strip_suffix(')')?.parse::<u64>().ok()?;
        self.steps = self.steps.saturating_sub(steps.saturating_sub(process.steps));
        process.steps = steps;
        let answer = match verdict.trim() {
            "unsat" => {
                let core = process.send("(get-unsat-core)")?;
                let fact =
                    |name: &str| facts.get(name.strip_prefix('f')?.parse::<usize>().ok()?).copied();
                // With no fact in the core, the fault would be in the declarations.
                let core = words(&core).map(fact).collect::<Option<Vec<_>>>()?;
                if core.is_empty() { Answer::Unknown } else { Answer::Impossible(core) }
            }
            "sat" if wanted.is_empty() => Answer::Possible(HashMap::default()),
            "sat" => {
                let names = wanted.iter().map(|it| script.word(*it)).join(" ");
                let pairs = process.send(&format!("(get-value ({names}))"))?;
                let values =
                    words(&pairs).skip(1).step_by(2).map(|it| it.replace("#x", "0x").parse().ok());
                Answer::Possible(
                    wanted
                        .iter()
                        .zip(values)
                        .map(|(term, it)| Some((*term, it?)))
                        .collect::<Option<_>>()?,
                )
            }
            _ => {
                // Where even the easiest form is too hard, the next questions will be too.
                self.steps /= if script.encoding == Encoding::Linear { 8 } else { 1 };
                Answer::Unknown
            }
        };
        if process.send("(pop)").is_some() {
            (self.solver, self.process) = (Some(solver), Some(process));
        }
        Some(answer)
    }
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split(|it: char| it.is_whitespace() || "()".contains(it)).filter(|word| !word.is_empty())
}

impl Process {
    fn start(solver: &Solver) -> Option<Self> {
        let mut command = Command::new(&solver.program);
        command.arg("-in").args(LAST_RESORT);
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = piped.spawn().ok()?;
        let (input, output) = (child.stdin.take()?, BufReader::new(child.stdout.take()?));
        let mut process = Self { child, input, output, steps: 0 };
        process.send("(set-option :produce-unsat-cores true)")?;
        Some(process)
    }

    /// What the solver says to `commands`. `None` if it ends, or reports an error.
    fn send(&mut self, commands: &str) -> Option<String> {
        self.input.write_all(format!("{commands}\n(echo \"done\")\n").as_bytes()).ok()?;
        let mut said = String::new();
        while self.output.read_line(&mut said).ok()? > 0 && !said.contains("(error") {
            if let Some(all) = said.trim_end().strip_suffix("done") {
                return Some(all.into());
            }
        }
        None
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
