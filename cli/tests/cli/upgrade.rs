//! A contract on anvil with a little traffic, and the verdicts on its ports.

use alloy_primitives::{Address, U256};
use shadowtest_testkit::Anvil;

use crate::common::{Ran, Sandbox};
use crate::verdicts::CONTRACTS;

pub(crate) struct Upgrade {
    pub(crate) anvil: Anvil,
    pub(crate) sandbox: Sandbox,
    /// The account that is called.
    pub(crate) contract: Address,
    /// The manifest's key for it.
    key: &'static str,
}

impl Upgrade {
    /// With one recorded `ping`.
    pub(crate) fn of(deployed: &str) -> Self {
        Self::on(Anvil::start(&[]), deployed).pinged()
    }

    pub(crate) fn on(anvil: Anvil, deployed: &str) -> Self {
        let contract = anvil.deploy(&CONTRACTS.creation(deployed), &[], U256::ZERO);
        Self { anvil, sandbox: Sandbox::new(), contract, key: "replaces" }
    }

    pub(crate) fn behind_proxy(deployed: &str) -> Self {
        let direct = Self::on(Anvil::start(&[]), deployed);
        let proxy = CONTRACTS.creation("Forwarder");
        let contract = direct.anvil.deploy(&proxy, &[direct.contract], U256::ZERO);
        Self { contract, key: "proxy", ..direct }
    }

    pub(crate) fn pinged(self) -> Self {
        self.anvil.call(self.contract, "ping()", &[]);
        self.record();
        self
    }

    /// Mines what is queued, and records that block.
    pub(crate) fn record(&self) {
        let block = self.anvil.mine().to_string();
        self.sandbox.run(&["fetch", "blocks", &block, "--rpc-url", &self.anvil.url]).passes();
    }

    /// Makes `port` the manifest's port, with `more` keys, and forgets the last one's failures.
    pub(crate) fn choose(&self, port: &str, more: &str) -> &Self {
        let _ = std::fs::remove_dir_all(self.sandbox.path("shadowtest-failures"));
        self.sandbox.write("port.json", CONTRACTS.artifact(port).to_string());
        let (key, contract) = (self.key, self.contract);
        let manifest = format!(
            "fixtures = ['fixtures']\n[port.p]\n{key} = '{contract}'\n\
             runtime = 'port.json'\nfuzz.runs = 200\n{more}"
        );
        self.sandbox.write("shadowtest.toml", manifest);
        self
    }

    /// Adds the entries that a report has printed as its cure.
    pub(crate) fn accept_as_told(&self, ran: &Ran, trial: &str) -> &Self {
        let report = ran.report(trial);
        let lines = report[report.find("[[port.p.accept]]").expect(report)..].lines();
        let entries = lines.filter(|line| line.contains("[[port.") || line.contains(" = \""));
        let entries: String = entries.map(|line| format!("\n{line}")).collect();
        self.sandbox.write("shadowtest.toml", self.sandbox.read("shadowtest.toml") + &entries);
        self
    }

    #[track_caller]
    pub(crate) fn is(&self, verdict: &str) -> Ran {
        self.sandbox.has_verdict(verdict, &[])
    }

    #[track_caller]
    pub(crate) fn with_node_is(&self, verdict: &str) -> Ran {
        self.sandbox.has_verdict(verdict, &["--rpc-url", &self.anvil.url])
    }
}

impl Sandbox {
    /// Checks that a whole run, the summary alone as under nextest, and the certificate agree on
    /// the `verdict` of the port `p`. Returns the first.
    #[track_caller]
    pub(crate) fn has_verdict(&self, verdict: &str, arguments: &[&str]) -> Ran {
        let run = |command: &[&str]| {
            let mut command = self.shadowtest(command);
            command
                .args(arguments)
                .env_remove("SHADOWTEST_SEEDS")
                .env_remove("SHADOWTEST_MUTATIONS");
            let ran = Ran::of(&mut command).says(&format!("verdict: {verdict}\n"));
            assert_eq!(ran.passed, verdict == "passed", "{}", ran.text);
            ran
        };
        let whole = run(&["test"]);
        assert_eq!(whole.trials("ok").contains(&"summary::p"), whole.passed, "{}", whole.text);
        run(&["test", "--exact", "summary::p"]);
        run(&["certify", "--mutants", "0"]);
        assert_eq!(self.json("certificate.json")["verdict"], verdict);
        whole
    }
}
