//! The file to attach to a bug report.

use std::io::Write;
use std::path::PathBuf;

use tenon_agent::config::Chain;
use tenon_agent::{Config, PlainHttp};
use tenon_types::text;

use crate::exit::Failure;
use crate::logger;

const FILE: &str = "report.txt";
const LOG_BYTES: usize = 256 << 10;

/// `config` is `None` if it could not be read, which the `findings` then say.
pub fn write(config: Option<&Config>, findings: &str) -> Result<PathBuf, Failure> {
    let config = config.cloned().map_or_else(logger::default_config, Ok)?;
    let place = config.place().ok();
    let chain = config.chain(PlainHttp::Anywhere).unwrap_or_else(|_| Chain::fake());
    let fields = place.as_ref().map(|place| config.report(&chain, place).configuration);
    let system = rustix::system::uname();
    let [name, release, machine] =
        [system.sysname(), system.release(), system.machine()].map(|part| part.to_string_lossy());
    let report = format!(
        "Tenon {} on {name} {release}, {machine}\n\n{}\n\nConfiguration:\n{:#}\n\nLog:\n{}",
        env!("CARGO_PKG_VERSION"),
        findings.trim_end(),
        serde_json::json!(fields),
        logger::latest(config.state_dir(), LOG_BYTES),
    );
    let secrets = place.map_or_else(|| config.all_secrets(), |place| config.all_secrets_in(&place));
    std::fs::create_dir_all(config.state_dir())?;
    let (mut file, path) = logger::open(config.state_dir(), FILE)?;
    file.set_len(0)?;
    file.write_all(text::plain(&secrets.mask(&report)).as_bytes())?;
    Ok(path)
}
