//! Exit codes, and the one error type that leads to them.

use std::io;
use std::process::ExitCode;

use serde_json::json;
use tenon_tui::Ending;
use tenon_types::{Code, Fault};

use crate::out::{self, Format};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Failed = 1,
    /// The arguments or the configuration are wrong.
    Usage = 2,
    OverBudget = 3,
    Interrupted = 130,
    Terminated = 143,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

impl From<Ending> for Exit {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Left => Self::Success,
            Ending::Interrupted => Self::Interrupted,
            Ending::Terminated => Self::Terminated,
        }
    }
}

#[derive(Debug)]
pub struct Failure {
    pub fault: Fault,
    pub exit: Exit,
}

impl Failure {
    pub fn usage(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::misuse(Fault::new(Code::USAGE, message).hint(hint))
    }

    /// A fault of the arguments or the configuration.
    pub fn misuse(fault: Fault) -> Self {
        Self { fault, exit: Exit::Usage }
    }

    pub fn report(self, format: Format) -> Exit {
        if self.exit == Exit::Failed {
            log::error!("{}: {}", self.fault.code.as_str(), self.fault.message);
        }
        if format == Format::Text || out::json(&json!({"error": self.fault})).is_err() {
            out::error(&self.fault);
        }
        self.exit
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self { fault, exit: Exit::Failed }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Fault::new(Code::IO_ERROR, format!("Input or output failed: {error}")).into()
    }
}
