//! Building with Vyper, whose outputs changed with version 0.4.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::{Value, json};
use shadowtest_evm::bytecode;
use shadowtest_recording::files;

use super::Build;
use super::artifact::MAX_BYTES;
use super::tools::{Built, compile, keys, run, text};
use crate::code::Program;

impl Build {
    pub(super) fn vyper(&self) -> Built {
        let source = Path::new(".").join(self.source()?);
        let output = |formats: &str| {
            compile(self.command()?.args(["-f", formats]).arg(&source), "vyper.exceptions.")
        };
        let parse = |line: &str| serde_json::from_str::<Value>(line).map_err(text);
        let version = run(self.command()?.arg("--version"))?;
        let is_old = ["0.1.", "0.2.", "0.3."].iter().any(|old| version.trim().starts_with(old));

        let map = if is_old { "source_map" } else { "source_map_runtime" };
        let printed = output(&format!("abi,bytecode,bytecode_runtime,layout,{map}"))?;
        let Some((abi, creation, runtime, layout, map)) = printed.lines().collect_tuple() else {
            return Err(format!("vyper printed something unexpected:\n{printed}").into());
        };
        let map = parse(map)?["pc_pos_map_compressed"].take();
        let map = map.as_str().unwrap_or_default();
        let (map, version, imported) = if is_old {
            (map.into(), version.trim().into(), self.imported_interfaces()?)
        } else {
            // The map has solc's format, but an entry for every byte.
            let by_byte = map.split(';').collect_vec();
            let program = Program::new(&bytecode(runtime.parse().map_err(text)?));
            let map = program.instructions.iter().filter_map(|at| by_byte.get(at.pc)).join(";");
            let bundle = parse(&output("solc_json")?)?;
            let version = bundle["compiler_version"].as_str().unwrap_or_default().to_owned();
            (map, version, keys(&bundle["sources"]).collect())
        };
        let artifact = json!({
            "abi": parse(abi)?,
            "bytecode": creation,
            "deployedBytecode": {
                "object": runtime,
                "sourceMap": map,
                "immutableReferences": parse(layout)?["code_layout"],
            },
            "compiler": format!("vyper {version}"),
            "sources": { self.source()?.to_string_lossy(): { "id": 0 } },
        });
        let imported = imported.into_iter().filter(|input| self.base.join(input).is_file());
        Ok((artifact, imported.chain([self.source()?.into()]).collect()))
    }

    /// Where the source's imports may be. Before 0.4 Vyper does not say, and they can only be
    /// interfaces, beside the source or under the working folder.
    fn imported_interfaces(&self) -> Result<Vec<PathBuf>, String> {
        let source = self.source()?;
        let content = files::read(&self.base.join(source), MAX_BYTES).map_err(text)?;
        let mut places = Vec::new();
        for line in files::text(&content).lines() {
            let dotted = match line.split_whitespace().collect_vec()[..] {
                ["import", module, ..] => module.to_owned(),
                ["from", package, "import", module, ..] if package.ends_with('.') => {
                    format!("{package}{module}")
                }
                ["from", package, "import", module, ..] => format!("{package}.{module}"),
                _ => continue,
            };
            let name = dotted.trim_start_matches('.');
            let up = "../".repeat((dotted.len() - name.len()).saturating_sub(1));
            for folder in [source.parent().unwrap_or(source), Path::new("")] {
                let path = folder.join(&up).join(name.replace('.', "/"));
                places.extend(["vy", "json"].map(|extension| path.with_extension(extension)));
            }
        }
        Ok(places)
    }
}
