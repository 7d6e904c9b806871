//! The client scenarios of the conformance suite. Its client is this task, which types what a user would.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::{configure, program};
use crate::Result;
use crate::interop::rig::{Rig, expect};

/// Followed by the binary and the server's URL.
pub const CLIENT: &str = "--conformance-client";

/// A user gives up after so many. Tenon never logs in by itself.
const MOST_LOGINS: usize = 3;

/// The scenarios that must fail, and what Tenon lacks for each.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("elicitation-sep1034-client-defaults", "forms in `tenon mcp call`"),
    ("auth/client-credentials-jwt", "the client credentials grant"),
    ("auth/client-credentials-basic", "the client credentials grant"),
    ("auth/cross-app-access-complete-flow", "token exchange with an identity provider"),
];

pub fn scenarios(rig: &mut Rig) {
    let mut names = Vec::new();
    rig.scenario("conformance: its list", |rig| {
        let (list, _) = rig.program(&program(rig, "conformance"), &["list", "--client"], &[0])?;
        names.extend(
            list.lines()
                .filter_map(|line| Some(line.trim().strip_prefix("- ")?.split(' ').next()?.to_owned())),
        );
        expect(!names.is_empty(), "scenarios", list).map(|()| format!("{} client scenarios", names.len()))
    });
    for name in &names {
        match UNSUPPORTED.iter().find(|(known, _)| known == name) {
            Some((_, lacking)) if run(rig, name).is_err() => {
                println!("{:7}{name:55}Tenon lacks {lacking}", "fails")
            }
            Some(_) => rig.scenario(name, |_| Err("it passes, but is listed as unsupported".into())),
            None => rig.scenario(name, |rig| run(rig, name)),
        }
    }
}

fn run(rig: &Rig, name: &str) -> Result<String> {
    let quoted = |path: &std::path::Path| format!("'{}'", path.display().to_string().replace('\'', r"'\''"));
    let client = format!("{} interop {CLIENT} {}", quoted(&std::env::current_exe()?), quoted(&rig.tenon));
    let arguments = ["client", "--command", &client, "--scenario", name];
    let (out, err) = rig.program(&program(rig, "conformance"), &arguments, &[0])?;
    let tally = out.lines().chain(err.lines()).find(|line| line.starts_with("Passed: "));
    Ok(tally.ok_or("the suite printed no tally")?.into())
}

/// Adds the server, calls each of its tools, and logs in whenever Tenon says to.
pub fn client(rig: &Rig, url: &str) -> Result {
    let context =
        std::env::var("MCP_CONFORMANCE_CONTEXT").map_or(Ok(Value::Null), |it| serde_json::from_str(&it))?;
    let mut entry = json!({"type": "http", "url": url});
    entry["oauth"] = match std::env::var("MCP_CONFORMANCE_SCENARIO")?.as_str() {
        "auth/basic-cimd" => json!({"clientId": "https://conformance-test.local/client-metadata.json"}),
        _ => json!({"clientId": context["client_id"], "clientSecret": context["client_secret"]}),
    };
    configure(rig, &entry, None)?;
    let browser = rig.path("browser");
    fs::write(&browser, "#!/bin/sh\nexec node -e 'fetch(process.argv[1])' \"$1\"\n")?;
    fs::set_permissions(&browser, fs::Permissions::from_mode(0o700))?;
    let (browser, tenon, mut logins) =
        (format!("BROWSER={}", browser.display()), rig.tenon.to_string_lossy(), 0);
    let mut verb = |arguments: &[&str]| -> Result<Value> {
        loop {
            let (out, _) = rig.program(&rig.tenon, &[&["--json", "mcp"], arguments].concat(), &[0, 1])?;
            let answer: Value = serde_json::from_str(&out)?;
            let command = answer["error"]["hint"].as_str().and_then(|hint| hint.split('`').nth(1));
            match command.and_then(|command| command.strip_prefix("tenon mcp login ")) {
                Some(words) if logins < MOST_LOGINS => {
                    let login: Vec<_> =
                        [&*browser, &tenon, "mcp", "login"].into_iter().chain(words.split(' ')).collect();
                    rig.program("env".as_ref(), &login, &[0])?;
                    logins += 1;
                }
                _ => return expect(answer["error"].is_null(), "no error", &answer).map(|()| answer),
            }
        }
    };
    for tool in verb(&["inspect", "s"])?["tools"].as_array().into_iter().flatten() {
        let needed = tool["inputSchema"]["required"].as_array().into_iter().flatten();
        let arguments: Value = needed.filter_map(|name| Some((name.as_str()?, 2))).collect();
        verb(&["call", "s", tool["name"].as_str().unwrap_or_default(), &arguments.to_string()])?;
    }
    Ok(())
}
