//! A throw-away home and project, and a sandbox around them.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tenon_sandbox::{Error, Exit, Level, Policy, Request, Sandbox, SecretFiles};
use tenon_testkit::limits::Machine;

pub const HELPER: &str = env!("CARGO_BIN_EXE_tenon-sandbox-helper");

/// A level, and the newest Landlock that it may use.
pub type Setup = (Level, Option<u8>);

/// The older ones are Debian 12, Ubuntu 22.04 and Ubuntu 24.04.
pub const CONFINED: &[Setup] = &[
    (Level::Full, None),
    (Level::Full, Some(2)),
    (Level::Full, Some(1)),
    (Level::Basic, None),
    (Level::Basic, Some(4)),
    (Level::Basic, Some(2)),
];
pub const OFF: &[Setup] = &[(Level::Off, None)];

pub struct World {
    pub level: Level,
    pub top: PathBuf,
    pub home: PathBuf,
    pub root: PathBuf,
    pub policy: Policy,
    pub env: Vec<(OsString, OsString)>,
}

pub fn block_on<T>(machine: Machine, work: impl AsyncFnOnce() -> T + Send) -> T
where
    T: Send,
{
    machine
        .run(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work()))
}

/// Runs a test for each setup that this machine has, in a new world whose project is writable.
pub fn each(setups: &[Setup], test: impl AsyncFn(World) + Sync) {
    for &(level, newest_landlock) in setups {
        let machine = if level == Level::Basic { Machine::WithoutNamespaces } else { Machine::Unchanged };
        block_on(machine, async || {
            if level != Level::Off {
                let found = tenon_sandbox::probe(HELPER.as_ref()).await;
                if !found.as_ref().is_ok_and(|report| report.level == level) {
                    assert!(!machine_has(level), "{level}: {found:?}");
                    return eprintln!("skipped: this machine has no level {level}");
                }
            }
            eprintln!("at level {level}, Landlock {newest_landlock:?}");
            let folder = tempfile::tempdir().unwrap();
            let top = folder.path().canonicalize().unwrap();
            let (home, root, temporary) = (top.join("home"), top.join("my project"), top.join("tmp"));
            [&home, &root, &temporary].iter().for_each(|folder| fs::create_dir(folder).unwrap());
            let unconfined = level == Level::Off;
            let policy = Policy {
                unconfined,
                folders: vec![root.clone()],
                write: true,
                newest_landlock,
                ..Policy::default()
            };
            let env = vec![
                ("PATH".into(), std::env::var_os("PATH").unwrap()),
                ("HOME".into(), home.clone().into()),
                ("TMPDIR".into(), temporary.into()),
            ];
            let world = World { level, top, home, root, policy, env };
            world.write("home/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n");
            test(world).await;
        });
    }
}

pub fn read_object(git_dir: &Path, id: &str) -> Option<Vec<u8>> {
    Some(
        Command::new("git")
            .arg("--git-dir")
            .arg(git_dir)
            .args(["cat-file", "blob", id])
            .output()
            .ok()?
            .stdout,
    )
}

/// Asks another program, so that a sandbox which is broken does not skip its own tests.
pub fn machine_has(level: Level) -> bool {
    let mut unshare = Command::new("unshare");
    unshare.args(["-Urmpnf", "--mount-proc", "true"]);
    tenon_sandbox::can_confine()
        && (level == Level::Basic || unshare.output().is_ok_and(|output| output.status.success()))
}

impl World {
    /// Writes a file, by its path from the world's top.
    pub fn write(&self, path: impl AsRef<Path>, content: &str) -> PathBuf {
        let path = self.top.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Runs a script in the project as the user would, and gives its output.
    pub fn outside(&self, script: &str) -> String {
        let mut bash = Command::new("bash");
        let output = bash
            .args(["-ec", script])
            .current_dir(&self.root)
            .env_clear()
            .envs(self.env.clone())
            .output()
            .unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub async fn start(&self) -> Session {
        let files = SecretFiles::new(
            self.policy.folders.clone(),
            &self.policy.private,
            Default::default(),
            read_object,
        );
        files.search();
        let policy = Policy { repositories: files.repositories(), ..self.policy.clone() };
        let sandbox = Sandbox::start(HELPER.as_ref(), &policy, self.env.clone()).await.unwrap();
        assert_eq!(sandbox.report().level, self.level, "{:?}", sandbox.report().reason);
        Session { sandbox, cwd: self.policy.folders[0].clone() }
    }
}

pub struct Session {
    pub sandbox: Sandbox,
    cwd: PathBuf,
}

#[derive(Debug)]
pub struct Ran {
    pub exit: Exit,
    pub output: String,
    pub restored: Vec<PathBuf>,
}

impl Session {
    pub fn request(&self, script: &str) -> Request {
        let (arguments, grace) = (vec!["-c".into(), script.into()], Duration::from_millis(100));
        Request { program: "bash".into(), arguments, cwd: self.cwd.clone(), grace, ..Request::default() }
    }

    /// Stops the command when it prints `STOP`.
    pub async fn try_run(&self, request: &Request) -> Result<Ran, Error> {
        let (mut output, stop) = (String::new(), tokio::sync::Notify::new());
        let keep = |_, bytes: &[u8]| {
            output.push_str(&String::from_utf8_lossy(bytes));
            if output.contains("STOP") {
                stop.notify_one();
            }
        };
        let finished = self.sandbox.spawn(request).await?.wait(stop.notified(), keep).await?;
        Ok(Ran { exit: finished.exit, output, restored: finished.restored })
    }

    pub async fn run(&self, script: &str) -> Ran {
        self.try_run(&self.request(script)).await.unwrap()
    }

    pub async fn ok(&self, script: &str) -> String {
        let ran = self.run(script).await;
        assert_eq!(ran.exit, Exit::Code(0), "{script}: {}", ran.output);
        ran.output
    }

    /// Each script fails, and not for lack of its program.
    pub async fn refuses(&self, scripts: &[&str]) {
        for script in scripts {
            let ran = self.run(script).await;
            assert!(
                !matches!(ran.exit, Exit::Code(0 | 127)) && !ran.output.contains("SECRET"),
                "{script}: {ran:?}"
            );
        }
    }
}
