//! Running the `git` program.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Access, access, statvfs};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, kill_process_group};
use tenon_types::log::debug;
use tenon_types::{Fault, failpoint, text};

use crate::error::{At, Result, code, disk_full, failed};

/// How long Git may say nothing before it is ended.
const SILENCE: Duration = Duration::from_secs(30 * 60);
/// How often a silent Git is looked at.
const POLL_INTERVAL: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

/// For every command. Git syncs refs from 2.36 on; before that it knows only `fsyncObjectFiles`.
const ALWAYS: [&str; 5] = [
    "core.fsync=all",
    "core.fsyncObjectFiles=true",
    "core.fsmonitor=",
    "gc.auto=0",
    "maintenance.auto=false",
];

/// Makes Tenon's binary the filter of LFS files.
pub(crate) const FILTER_FLAG: &str = "--git-lfs-filter";

pub(crate) const FALLBACK_IDENTITY: [(&str, &str); 2] = [("name", "Tenon"), ("email", "tenon@localhost")];

pub(crate) async fn blocking<T: Send + 'static>(
    job: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(job)
        .await
        .map_err(|error| failed(format!("Git's work ended early: {error}")))?
}

/// Git, with no variable but `PATH`. Given a bare name, the standard library would fork this whole process
/// to search for it.
fn program() -> Command {
    let search = std::env::var_os("PATH");
    let mut files = search.iter().flat_map(std::env::split_paths).map(|folder| folder.join("git"));
    let found =
        files.find(|file| file.is_absolute() && file.is_file() && access(file, Access::EXEC_OK).is_ok());
    let mut command = Command::new(found.unwrap_or_else(|| "git".into()));
    command.env_clear().envs(search.iter().map(|path| ("PATH", path)));
    command
}

/// One command.
pub(crate) struct Git<'a> {
    command: Command,
    name: String,
    /// Where it writes.
    folder: PathBuf,
    input: Vec<u8>,
    lock: Option<&'a File>,
    limit: usize,
    readable: Option<Vec<PathBuf>>,
    may_sleep: bool,
    patience: Duration,
}

#[derive(Default)]
pub(crate) struct GitOutput {
    name: String,
    folder: PathBuf,
    patience: Duration,
    pub code: Option<i32>,
    pub bytes: Vec<u8>,
    /// The length of the output before it was cut to the limit.
    pub total: u64,
    pub errors: String,
}

impl<'a> Git<'a> {
    fn new(mut command: Command, folder: &Path) -> Self {
        command.env("GIT_TERMINAL_PROMPT", "0").env("GIT_OPTIONAL_LOCKS", "0").process_group(0);
        let git = Self {
            command,
            name: String::new(),
            folder: folder.into(),
            input: Vec::new(),
            lock: None,
            limit: usize::MAX,
            readable: None,
            may_sleep: true,
            patience: SILENCE,
        };
        ALWAYS.into_iter().fold(git, Self::config)
    }

    /// With no configuration but that of `git_dir`.
    pub fn own(git_dir: &Path) -> Self {
        let mut command = program();
        command.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_ATTR_NOSYSTEM", "1")]);
        command.envs([("GIT_NO_REPLACE_OBJECTS", "1"), ("GIT_DEFAULT_REF_FORMAT", "files")]);
        command.current_dir("/").arg("--git-dir").arg(git_dir);
        // The repository names Git LFS for the Git of agents, which is confined.
        Self::new(command, git_dir).without_hooks().config("filter.lfs.process=")
    }

    /// With the user's configuration. Of Git's variables only those stay that say where that is, or who
    /// the user is.
    pub fn user<K: AsRef<OsStr>, V: AsRef<OsStr>>(dir: &Path, env: impl IntoIterator<Item = (K, V)>) -> Self {
        const KEPT: [&str; 5] =
            ["CONFIG_GLOBAL", "CONFIG_SYSTEM", "CONFIG_NOSYSTEM", "AUTHOR_", "COMMITTER_"];
        let kept = env.into_iter().filter(|(name, _)| {
            let name = name.as_ref().to_string_lossy();
            name.strip_prefix("GIT_").is_none_or(|rest| KEPT.iter().any(|kept| rest.starts_with(kept)))
        });
        let mut command = program();
        command.envs(kept).arg("-C").arg(dir);
        Self::new(command, dir)
    }

    pub fn without_hooks(self) -> Self {
        self.config("core.hooksPath=/dev/null")
    }

    pub fn config(self, setting: impl AsRef<OsStr>) -> Self {
        self.arg("-c").arg(setting)
    }

    pub fn work_tree(self, dir: &Path) -> Self {
        self.arg("-C").arg(dir).arg("--work-tree").arg(dir)
    }

    pub fn index(self, file: &Path) -> Self {
        self.env("GIT_INDEX_FILE", file)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// The subcommand and its options, with spaces between them.
    pub fn run(mut self, words: &'static str) -> Self {
        self.name = words.split(' ').take(1).collect();
        self.args(words.split(' '))
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// How long it may say nothing before it is ended.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// The locked file becomes Git's standard error. So the lock lasts while this Git or a child of it
    /// lives, even if Tenon does not, and no other process inherits it.
    pub fn holding(self, lock: &'a File) -> Self {
        Self { lock: Some(lock), ..self }
    }

    /// Between the walk and Git's read, a live command can swap a folder for a link. Git then fails, and
    /// does not store a file from outside, where the agent could read it.
    pub fn reading_only<'p>(self, paths: impl IntoIterator<Item = &'p Path>) -> Self {
        Self { readable: Some(paths.into_iter().map(Into::into).collect()), ..self }
    }

    /// A live command can also put a pipe where Git is about to open a file. A Git that only reads and
    /// writes files has nothing else to sleep on, so it is ended once it does.
    pub fn among_live_files(self) -> Self {
        Self { may_sleep: false, ..self }
    }

    pub fn output(mut self) -> Result<GitOutput> {
        let mut errors = self.streams().at(std::env::temp_dir())?;
        let child = match &self.readable {
            Some(folders) => tenon_sandbox::spawn_reading(&mut self.command, folders),
            None => self.command.spawn(),
        };
        let mut child = child.map_err(|error| {
            Fault::new(code::GIT_FAILED, format!("Cannot start git: {error}"))
                .hint("Install Git 2.34 or later, in a folder on the PATH.")
                .or_shortage()
        })?;
        // This Git outlives a kill, as it would any that comes while it runs.
        failpoint::pass(format_args!("git.{}:started", self.name));
        let mut output = GitOutput {
            name: self.name,
            folder: self.folder,
            patience: self.patience,
            ..GitOutput::default()
        };
        let collected = output.collect(&mut child, &mut errors, self.limit, self.may_sleep);
        collected.map_err(|error| failed(format!("git {} was ended: {error}", output.name)))?;
        // Its arguments may hold a remote's address with a password.
        debug!("git {} in {}: exit {:?}", output.name, output.folder.display(), output.code);
        Ok(output)
    }

    /// Input and errors go through files, so that neither side can wait for the other, and Git never acts
    /// on half of its input.
    fn streams(&mut self) -> io::Result<File> {
        let mut errors = self.lock.map_or_else(tempfile::tempfile, File::try_clone)?;
        if errors.metadata()?.len() > 0 {
            errors.set_len(0)?;
        }
        errors.rewind()?;
        self.command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(errors.try_clone()?);
        if !self.input.is_empty() {
            let mut input = tempfile::tempfile()?;
            input.write_all(&self.input)?;
            input.rewind()?;
            self.command.stdin(input);
        }
        Ok(errors)
    }

    pub fn bytes(self) -> Result<Vec<u8>> {
        Ok(self.output()?.success()?.bytes)
    }

    pub fn text(self) -> Result<String> {
        Ok(self.output()?.success()?.text())
    }

    pub fn done(self) -> Result<()> {
        self.bytes().map(drop)
    }

    /// For commands that say "no" by exiting with 1.
    pub fn answer(self) -> Result<Option<String>> {
        let output = self.output()?;
        if output.code == Some(1) { Ok(None) } else { Ok(Some(output.success()?.text())) }
    }

    pub fn resolve(self, name: &str) -> Result<Option<String>> {
        self.run("rev-parse -q --verify").arg(name).answer()
    }

    pub fn contains(self, ancestor: &str, descendant: &str) -> Result<bool> {
        Ok(self.run("merge-base --is-ancestor").args([ancestor, descendant]).answer()?.is_some())
    }

    pub fn commit(self, tree: &str, parents: &[&str], message: &str) -> Result<String> {
        self.run("commit-tree --no-gpg-sign")
            .args(parents.iter().flat_map(|parent| ["-p", parent]))
            .arg(tree)
            .input(format!("{}\n", text::plain(message).trim()))
            .text()
    }
}

impl GitOutput {
    fn collect(
        &mut self,
        child: &mut Child,
        errors: &mut File,
        limit: usize,
        may_sleep: bool,
    ) -> io::Result<()> {
        let watched = (!may_sleep).then(|| child.id());
        let read = child.stdout.take().map_or(Ok(()), |pipe| self.read(pipe, limit, watched));
        if read.is_err() {
            let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
        }
        self.code = child.wait()?.code();
        let mut bytes = Vec::new();
        errors.rewind()?;
        errors.take(1 << 20).read_to_end(&mut bytes)?;
        let said = String::from_utf8_lossy(&bytes);
        self.errors = said.split_inclusive('\n').filter(|line| !line.contains("fsyncObjectFiles")).collect();
        read
    }

    fn read(&mut self, mut pipe: ChildStdout, limit: usize, watched: Option<u32>) -> io::Result<()> {
        let mut buffer = [0; 16 * 1024];
        loop {
            let since = Instant::now();
            let mut seen = None;
            while retry_on_intr(|| poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&POLL_INTERVAL)))? == 0
            {
                let before = std::mem::replace(&mut seen, watched.and_then(asleep));
                if seen.is_some() && seen == before {
                    return Err(io::Error::other("it waited on a pipe that has taken a file's place"));
                } else if since.elapsed() > self.patience {
                    return Err(io::ErrorKind::TimedOut.into());
                }
            }
            let count = pipe.read(&mut buffer)?;
            if count == 0 {
                return Ok(());
            }
            self.total += count as u64;
            self.bytes.extend(&buffer[..count.min(limit - self.bytes.len())]);
        }
    }

    pub fn success(self) -> Result<Self> {
        if self.code == Some(0) { Ok(self) } else { Err(self.fault()) }
    }

    pub fn fault(&self) -> Fault {
        let name = &self.name;
        let reason = self.reason();
        failed(match self.code {
            _ if is_full(&self.folder) => return disk_full(format!("git {name} failed"), &self.folder),
            _ if !reason.is_empty() => format!("git {name} failed: {reason}"),
            None => format!("git {name} was ended by a signal"),
            // Its errors go to a file.
            Some(_) => format!("git {name} failed without a message, as it does when the disk is full"),
        })
    }

    pub fn reason(&self) -> String {
        text::plain(text::tail(self.errors.trim(), 2000)).into()
    }

    pub fn text(&self) -> String {
        lossy(self.bytes.trim_ascii_end())
    }
}

/// Git does not always say so. It frees what it had written, which may leave a little room.
fn is_full(folder: &Path) -> bool {
    statvfs(folder)
        .is_ok_and(|disk| disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < 1 << 20)
}

/// The counters of a process that sleeps, and not for a disk or a child. The filter of LFS files may
/// sleep with it. Only Linux tells.
fn asleep(pid: u32) -> Option<String> {
    let read = |name: &str| std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/{name}")).ok();
    let mut counters = read("status").filter(|status| status.contains("\nState:\tS")).and(read("stat"))?;
    for child in read("children").unwrap_or_default().split_whitespace() {
        std::fs::read(format!("/proc/{child}/cmdline")).ok().filter(|it| lossy(it).contains(FILTER_FLAG))?;
        counters += &asleep(child.parse().ok()?)?;
    }
    Some(counters)
}

/// The fields of an output that ends each with a NUL.
pub(crate) fn fields(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|&byte| byte == 0).filter(|field| !field.is_empty())
}

/// The reverse of [`fields`].
pub(crate) fn joined<'a>(fields: impl IntoIterator<Item = &'a Vec<u8>>) -> Vec<u8> {
    fields.into_iter().flat_map(|field| field.iter().copied().chain([0])).collect()
}

/// The text as one argument in a line of shell.
pub(crate) fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub(crate) fn lossy(bytes: impl AsRef<[u8]>) -> String {
    String::from_utf8_lossy(bytes.as_ref()).into()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_git_that_could_not_write_its_error_still_gives_a_cause() {
        let top = tempfile::tempdir().unwrap();
        let fault = Git::own(top.path()).config("alias.mute=!exit 1").run("mute").done().unwrap_err();
        assert!(fault.message.ends_with("when the disk is full"), "{fault}");
    }

    #[test]
    fn git_cannot_be_led_to_read_outside_a_worktree() {
        let top = tempfile::tempdir().unwrap();
        let [tree, repository, home] = ["tree", "repository", "home"].map(|name| top.path().join(name));
        for folder in [&tree, &home] {
            std::fs::create_dir(folder).unwrap();
            std::fs::write(folder.join("file"), "text").unwrap();
        }
        std::os::unix::fs::symlink(&home, tree.join("link")).unwrap();
        Git::own(&repository).run("init -q --bare").done().unwrap();
        let hash = |path: &str| Git::own(&repository).work_tree(&tree).run("hash-object -w").arg(path);

        hash("file").reading_only([&*tree, &repository]).done().unwrap();
        let refusal = hash("link/file").reading_only([&*tree, &repository]).done().unwrap_err();
        assert!(refusal.message.contains("Permission denied"), "{refusal}");
        hash("link/file").done().unwrap();
    }
}
