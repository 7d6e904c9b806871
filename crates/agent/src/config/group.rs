//! The groups of flags, one bit each. A command names those that it honours, and is offered no others.

pub const NONE: u32 = 0;
pub const ADDRESS: u32 = 1;
pub const ACCESS: u32 = 1 << 1;
pub const PRESETS: u32 = 1 << 2;
pub const REQUEST: u32 = 1 << 3;
pub const TIMEOUT: u32 = 1 << 4;
pub const FALLBACKS: u32 = 1 << 5;
pub const TURN: u32 = 1 << 6;
pub const ROOT: u32 = 1 << 7;
pub const CWD: u32 = 1 << 8;
pub const TOOLS: u32 = 1 << 9;
pub const GUARDS: u32 = 1 << 10;
pub const AUDIT: u32 = 1 << 11;
pub const MCP: u32 = 1 << 12;
pub const LOCAL_SERVER: u32 = 1 << 13;
pub const ROLES: u32 = 1 << 14;
pub const TEAM: u32 = 1 << 15;
pub const STORE: u32 = 1 << 16;

/// What it takes to reach a provider.
pub const PROVIDER: u32 = PRESETS | ADDRESS | ACCESS;
pub const MODEL: u32 = PROVIDER | REQUEST | TIMEOUT;
pub const ENGINE: u32 = MODEL | FALLBACKS | TURN;
pub const CATALOG: u32 = ROOT | CWD | TOOLS | MCP;
pub const SESSION: u32 = ENGINE | CATALOG | GUARDS | AUDIT | STORE;
pub const ALL: u32 = u32::MAX;
