//! Chromium on `tenon web`, while a scripted team works.

mod team;

use std::fs;
use std::path::Path;

use serde_json::json;
use tenon_testkit::{Api, ScriptedModel};

use super::install;
use super::rig::Rig;
use crate::Result;

const FOLDER: &str = "browser";
/// In the cache.
pub const SCREENS: &str = "screens";

/// Each goes on where the one before has left the task. `browser.mjs` has them under these names.
const SCENARIOS: [&str; 8] = [
    "starts a task and follows it",
    "shows each page at two widths",
    "answers a question",
    "rejects and accepts a Candidate",
    "follows, searches and steers a Run",
    "outlasts a restart of the Controller",
    "keeps hostile text inert",
    "gives no cookie to another port",
];

pub fn install(cache: &Path) -> Result {
    install::require("chromium", "chromium")?;
    install::npm(cache, FOLDER, &["playwright-core@1.66.1"])?;
    // Node looks for a script's packages beside it.
    Ok(fs::write(cache.join(FOLDER).join("browser.mjs"), include_str!("browser.mjs"))?)
}

pub fn scenarios(rig: &mut Rig) {
    let model = ScriptedModel::start(team::answer);
    for (index, name) in SCENARIOS.into_iter().enumerate() {
        rig.scenario(&format!("chromium: {name}"), |rig| {
            if index == 0 {
                prepare(rig, &model)?;
            }
            let paths = [
                &rig.cache.join(FOLDER).join("browser.mjs"),
                &rig.tenon,
                &rig.path("web"),
                &rig.cache.join(SCREENS),
            ];
            let paths = paths.map(|path| path.to_string_lossy());
            let arguments: Vec<_> = paths.iter().map(|path| &**path).chain([name]).collect();
            Ok(rig.program(Path::new("node"), &arguments, &[0])?.0.trim().into())
        });
    }
    let _ = rig.json(&["controller", "stop", "--state-dir", &rig.path("web/.tenon").to_string_lossy()], 0);
}

/// A home of its own, so that its task is the first, with the repository `shop`.
fn prepare(rig: &Rig, model: &ScriptedModel) -> Result {
    let configuration = json!({
        "adapter": Api::Chat.adapter(), "endpoint": model.url(Api::Chat), "model": "scripted",
        "prices": {"input": 3, "output": 15}, "maxSteps": 2000,
    });
    for (path, text) in [(".tenon/config.json", &*configuration.to_string())].into_iter().chain(team::FILES) {
        let path = rig.path("web").join(path);
        fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, text))?;
    }
    let commit =
        "git init -q && git add . && git -c user.name=A -c user.email=a@example.com commit -qm Start";
    let shop = rig.path("web/shop");
    let script = format!("cd \"$0\" && {commit}");
    rig.program(Path::new("sh"), &["-c", &script, &shop.to_string_lossy()], &[0]).map(drop)
}
