//! Writes the log: masked lines in `logs/` of the state folder, shared by all of Tenon's processes.
//!
//! Until there is a line to write, nothing is opened or computed.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

use log::{LevelFilter, Log, Metadata, Record};
use tenon_agent::Config;
use tenon_agent::config::Environment;
use tenon_types::{Fault, Secrets, layout, lock, text};

use crate::exit::Failure;

/// The older first.
const FILES: [&str; 2] = ["tenon.1.log", "tenon.log"];
const LARGEST_FILE: u64 = 4 << 20;
const LONGEST_MESSAGE: usize = 64 << 10;

/// The state folder, and the secrets of the configuration and the environment.
type Destination = LazyLock<(PathBuf, Secrets), Box<dyn FnOnce() -> (PathBuf, Secrets) + Send>>;

struct Logger(Mutex<Option<Arc<Destination>>>);

static LOGGER: Logger = Logger(Mutex::new(None));

pub fn start() -> Result<(), Failure> {
    let level = match std::env::var_os("TENON_LOG").filter(|level| !level.is_empty()) {
        None => LevelFilter::Warn,
        Some(level) => level.to_string_lossy().trim().parse().map_err(|_| {
            Failure::usage("TENON_LOG names no level", "Set it to debug or trace, or unset it.")
        })?,
    };
    log::set_max_level(level.max(LevelFilter::Warn));
    let _ = log::set_logger(&LOGGER);
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        log::error!("{panic}");
        print(panic);
    }));
    Ok(())
}

/// From now on, the log lies in this configuration's state folder. The copy shares its values.
pub fn follow(config: &Config) {
    let config = config.clone();
    let destination = Destination::new(Box::new(move || (config.state_dir().into(), config.all_secrets())));
    *lock(&LOGGER.0) = Some(destination.into());
}

/// The configuration of a process that has read none.
pub fn default_config() -> Result<Config, Fault> {
    let environment = Environment::of_process()?;
    let file = environment.config_file(None)?;
    Config::from_text(environment, file, "", &[])
}

/// Up to so many bytes of the latest whole lines.
pub fn latest(state_dir: &Path, bytes: usize) -> String {
    let all =
        FILES.map(|name| fs::read(state_dir.join(layout::LOGS).join(name)).unwrap_or_default()).concat();
    let all = String::from_utf8_lossy(&all);
    let end = text::tail(&all, bytes);
    if end.len() < all.len() { end.split_once('\n').unwrap_or_default().1.into() } else { end.into() }
}

/// Opens a file of the log's folder to add to it. Unless a log was asked for, it makes no state folder, whose
/// name may be mistyped.
pub fn open(state_dir: &Path, name: &str) -> io::Result<(File, PathBuf)> {
    let folder = state_dir.join(layout::LOGS);
    match DirBuilder::new().recursive(log::max_level() > LevelFilter::Warn).mode(0o700).create(&folder) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
        _ => {}
    }
    let path = folder.join(name);
    Ok((File::options().append(true).create(true).mode(0o600).open(&path)?, path))
}

impl Log for Logger {
    /// Libraries log headers and other things that nobody has masked.
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("tenon")
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        if lock(&self.0).is_none() {
            default_config().iter().for_each(follow);
        }
        let Some(destination) = lock(&self.0).clone() else { return };
        let (state_dir, secrets) = &**destination;
        let mut message = record.args().to_string();
        // An answer is logged before its session has learnt the tokens in it.
        secrets.learn_from(&message);
        secrets.mask_with_escapes(&mut message);
        tenon_types::log::mask(&mut message);
        let message = text::escaped(&text::clip(&message, LONGEST_MESSAGE, "")).replace('\n', "\\n");
        let time = jiff::Timestamp::now();
        let process = std::process::id();
        let part = record.target().split("::").next().unwrap_or_default();
        // There is nowhere to say that the log cannot be written.
        let _ = append(state_dir, &format!("{time:.3} {process} {} {part}: {message}\n", record.level()));
    }

    fn flush(&self) {}
}

fn append(state_dir: &Path, line: &str) -> io::Result<()> {
    let (mut file, path) = open(state_dir, FILES[1])?;
    file.write_all(line.as_bytes())?;
    // Another process may have moved it aside meanwhile.
    if file.metadata()?.len() > LARGEST_FILE
        && file.try_lock().is_ok()
        && path.metadata()?.len() > LARGEST_FILE
    {
        fs::rename(&path, path.with_file_name(FILES[0]))?;
    }
    Ok(())
}
