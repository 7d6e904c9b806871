//! The real programs' logins, at a server whose refresh tokens work once.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use tenon_testkit::{Answer, Request, TokenServer, Vendor};

use super::crew::{Crew, shell};
use super::{REPORT, completes, proxy};
use crate::interop::rig::{Rig, expect};
use crate::{Result, peers};

const HOURS: Option<u64> = Some(4 * 60 * 60);
const OWN_PROMPT: &str = "THE-USERS-OWN";
/// How long the server keeps a renewal open, so that others run into it.
const OVERLAP: Duration = Duration::from_secs(4);

pub fn scenarios(rig: &mut Rig) {
    for (agent, vendor) in
        [("codex", Vendor::Codex), ("claude", Vendor::Claude), ("opencode", Vendor::OpenCode)]
    {
        let user = |rig: &Rig, life| User::new(rig, agent, vendor, life);
        rig.scenario(&format!("{agent}: three lanes renew once"), |rig| lanes(user(rig, None)?));
        rig.scenario(&format!("{agent}: the user renews in mid-turn"), |rig| mid_turn(user(rig, HOURS)?));
        rig.scenario(&format!("{agent}: the user is renewing"), |rig| contended(user(rig, HOURS)?));
        rig.scenario(&format!("{agent}: Tenon is killed in mid-renewal"), |rig| killed(user(rig, None)?));
    }
    for (agent, vendor) in [("codex", Vendor::Codex), ("claude", Vendor::Claude)] {
        rig.scenario(&format!("{agent}: three lanes are refused a token"), |rig| {
            revoked(User::new(rig, agent, vendor, HOURS)?)
        });
    }
    rig.scenario("claude: bills a key only if it is meant to", |rig| {
        let key = "ANTHROPIC_API_KEY";
        keys(
            rig,
            "claude",
            Vendor::Claude,
            &[(key, HOURS, false, false), (key, HOURS, true, true), (key, None, false, true)],
        )
    });
    rig.scenario("codex: uses its key variables", |rig| {
        let (own, shared) = ("CODEX_API_KEY", "OPENAI_API_KEY");
        keys(
            rig,
            "codex",
            Vendor::Codex,
            &[(own, HOURS, false, true), (shared, HOURS, false, false), (shared, None, false, true)],
        )
    });
}

/// A user who is logged in to an agent. A Worker runs one command, which waits for the file `go`.
struct User {
    crew: Crew,
    tokens: TokenServer,
    agent: &'static str,
    vendor: Vendor,
}

fn key_in(request: &Request) -> bool {
    request.headers.values().any(|value| value.contains("sk-made-up"))
}

impl User {
    fn new(rig: &Rig, agent: &'static str, vendor: Vendor, life: Option<u64>) -> Result<Self> {
        let tokens = TokenServer::start();
        let checker = tokens.clone();
        let mut crew = Crew::new(rig, move |request| match request.tool_results.len() {
            _ if !checker.accepts(request) && !key_in(request) => Answer::error(401, "The token has expired"),
            0 if !request.raw.contains(OWN_PROMPT) => {
                shell(request, "touch waits; until [ -e go ]; do sleep 0.1; done")
            }
            _ => Answer::text(REPORT),
        })?;
        let ((proxy, authority), address) = (proxy::start(tokens.address())?, crew.model.address());
        let backend = format!("chatgpt_base_url = 'http://{address}/backend-api'\n");
        let account = json!({
            "id": "account", "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT",
        });
        let accounts = Answer::json(200, &json!({"accounts": [account]}));
        crew.model.route("/backend-api/wham/accounts/check", vec![accounts]);
        let opencode = peers::opencode_settings(address).to_string().replace("\"local", "\"xai");
        let opencode = opencode.replace("openai-compatible", "openai");
        fs::write(crew.path(".codex/config.toml"), backend + &peers::codex_settings(address, true))?;
        fs::write(crew.path(".config/opencode/opencode.json"), opencode)?;
        fs::write(crew.path("authority.pem"), authority)?;
        crew.env = vec![
            ("HTTPS_PROXY", proxy),
            ("NO_PROXY", "127.0.0.1,localhost".into()),
            ("NODE_EXTRA_CA_CERTS", crew.path("authority.pem").display().to_string()),
            ("CODEX_REFRESH_TOKEN_URL_OVERRIDE", format!("http://{}/oauth/token", tokens.address())),
            // They are what renews a login.
            ("OPENCODE_DISABLE_DEFAULT_PLUGINS", "0".into()),
        ];
        let user = Self { crew, tokens, agent, vendor };
        user.configure(&[]).and_then(|()| user.log_in(life)).map(|()| user)
    }

    fn configure(&self, keys: &[&str]) -> Result {
        let (name, is_acp) = (self.agent, self.vendor == Vendor::OpenCode);
        let keys = [keys, &["CODEX_REFRESH_TOKEN_URL_OVERRIDE"]].concat();
        let agent = json!({
            "driver": if is_acp { "acp" } else { name }, "command": name, "args": Vec::from_iter(is_acp.then_some("acp")),
            "keys": keys, "settings": ["authority.pem"],
        });
        let config = json!({"agents": {name: agent}, "roles": {name: {"agent": name}}});
        Ok(fs::write(self.crew.path(".tenon/config.json"), config.to_string())?)
    }

    fn log_in(&self, life: Option<u64>) -> Result {
        let (login, new) = (self.tokens.log_in(self.vendor, life), self.crew.path("login"));
        fs::write(&new, login.to_string())?;
        Ok(fs::rename(new, self.crew.path(self.vendor.login_file()))?)
    }

    fn login(&self) -> String {
        fs::read_to_string(self.crew.path(self.vendor.login_file())).unwrap_or_default()
    }

    /// A session of the user's own, without Tenon.
    fn own_session(&self) -> Result<Child> {
        let verb = match self.vendor {
            Vendor::Codex => "exec",
            Vendor::Claude => "-p",
            Vendor::OpenCode => "run",
        };
        let mut command = self.crew.command(&self.crew.path("bin").join(self.agent), &[verb, OWN_PROMPT]);
        Ok(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
    }

    fn wait_for_renewal(&self) -> Result {
        self.crew.wait_until("a renewal", || Ok(self.tokens.renewals() == 1))
    }

    fn wait_for_command(&self) -> Result {
        self.crew.wait_until("its command", || Ok(self.crew.workspace("work-1").join("waits").exists()))
    }

    fn workspaces(&self) -> Result<Vec<PathBuf>> {
        let folders = self.crew.path(".tenon/work/task-1").read_dir()?.flatten();
        Ok(folders.map(|it| it.path().join("project")).filter(|folder| folder.is_dir()).collect())
    }

    /// Lets each Worker's command end.
    fn let_go(&self) -> Result {
        Ok(self.workspaces()?.iter().try_for_each(|folder| fs::write(folder.join("go"), ""))?)
    }

    fn finish(self, refusals: usize) -> Result<String> {
        let counts = (self.tokens.renewals(), self.tokens.refusals());
        let words = format!("{} renewal, {} refused", counts.0, counts.1);
        expect(counts.0 == 1 && counts.1 <= refusals, "one renewal", &words)?;
        expect(self.tokens.is_current(&self.login()), "the new token in the user's file", self.login())?;
        self.crew.finish(words)
    }
}

fn succeeds(session: Child) -> Result {
    let output = session.wait_with_output()?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    expect(output.status.success() && said.contains("done {"), "the user's session to work", said)
}

fn lanes(user: User) -> Result<String> {
    user.tokens.hold(true);
    user.crew.dispatch(user.agent, &format!("--lane-role {} ", user.agent).repeat(3))?;
    user.wait_for_renewal()?;
    // The others' own sessions take no lock.
    let session = (user.vendor == Vendor::Claude).then(|| user.own_session()).transpose()?;
    std::thread::sleep(OVERLAP);
    user.tokens.hold(false);
    user.let_go()?;
    (1..=3).try_for_each(|run| completes(&user.crew.wait(run)?))?;
    succeeds(session.map_or_else(|| user.own_session(), Ok)?)?;
    user.finish(0)
}

fn revoked(user: User) -> Result<String> {
    user.crew.dispatch(user.agent, &format!("--lane-role {} ", user.agent).repeat(3))?;
    let waiting = || Ok(user.workspaces()?.iter().filter(|folder| folder.join("waits").exists()).count());
    user.crew.wait_until("three commands", || waiting().map(|count| count == 3))?;
    user.tokens.hold(true);
    user.tokens.revoke();
    user.let_go().and_then(|()| user.wait_for_renewal())?;
    std::thread::sleep(OVERLAP);
    user.tokens.hold(false);
    (1..=3).try_for_each(|run| completes(&user.crew.wait(run)?))?;
    user.finish(0)
}

fn mid_turn(user: User) -> Result<String> {
    user.crew.dispatch(user.agent, "")?;
    user.wait_for_command()?;
    user.log_in(None)?;
    succeeds(user.own_session()?)?;
    user.let_go()?;
    completes(&user.crew.wait(1)?)?;
    user.finish(0)
}

fn contended(user: User) -> Result<String> {
    user.crew.dispatch(user.agent, "")?;
    user.wait_for_command()?;
    user.tokens.hold(true);
    user.log_in(None)?;
    let session = user.own_session()?;
    user.wait_for_renewal()?;
    user.let_go()?;
    std::thread::sleep(OVERLAP);
    user.tokens.hold(false);
    succeeds(session)?;
    completes(&user.crew.wait(1)?)?;
    let refusals = if user.vendor == Vendor::Claude { 0 } else { usize::MAX };
    user.finish(refusals)
}

fn killed(user: User) -> Result<String> {
    user.tokens.hold(true);
    user.crew.dispatch(user.agent, "")?;
    user.wait_for_renewal()?;
    user.crew.kill_controller()?;
    std::thread::sleep(OVERLAP);
    user.tokens.hold(false);
    // The next Controller waits for the sandboxes of the last.
    user.let_go()?;
    user.crew.wait(1)?;
    succeeds(user.own_session()?)?;
    user.finish(0)
}

/// Each case has a variable, the login if any, whether `keys` names the variable, and whether it is to be billed.
fn keys(
    rig: &Rig,
    agent: &'static str,
    vendor: Vendor,
    cases: &[(&'static str, Option<u64>, bool, bool)],
) -> Result<String> {
    for case @ &(variable, login, is_named, is_billed) in cases {
        let mut user = User::new(rig, agent, vendor, login)?;
        user.crew.env.push((variable, "sk-made-up-0123456789abcdefghij".into()));
        user.configure(&Vec::from_iter(is_named.then_some(variable)))?;
        if login.is_none() {
            fs::remove_file(user.crew.path(vendor.login_file()))?;
        }
        let before: Option<Value> = serde_json::from_str(&user.login()).ok();
        user.crew.dispatch(agent, "")?;
        user.wait_for_command().and_then(|()| user.let_go())?;
        completes(&user.crew.wait(1)?)?;
        let last = user.crew.last()?;
        expect(key_in(&last) == is_billed, &format!("{case:?}"), format!("{:?}", last.headers))?;
        expect(serde_json::from_str(&user.login()).ok() == before, "the login as it was", user.login())?;
    }
    Ok(format!("{} cases", cases.len()))
}
