//! What the name of a variable, a field or a header says about its value.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Naming {
    /// `API_TOKEN`: even a word is a secret.
    Certain,
    /// `DB_PASSWORD`: so is what reads like the name of a file.
    Password,
    /// `ELASTIC_AUTH`: as `Likely`, or a user and a password.
    Login,
    /// `MAPS_KEY`, `PARTITION_KEY`: a secret, unless it reads like words.
    Likely,
    /// `PASS_RATE`, `TOKEN_GITHUB`: as `Likely`, but no number or sentence.
    Mentioned,
    /// `TOKEN_URL`, `SECRET_ID`: about a secret, so it takes the shape of a password.
    Attribute,
    /// `ADMIN_PIN`, `LED_PIN`: it takes four digits, or the shape of a password.
    Pin,
    /// It takes a known shape, or randomness.
    Silent,
    /// `GIT_COMMIT`, `CLIENT_ID`: random by nature, so it takes a known shape.
    Public,
}

/// These also end a word, as in `PGPASSWORD`.
const ENDINGS: &[&str] = &[
    "ACCESSKEY",
    "APIKEY",
    "AUTHORIZATION",
    "CREDENTIAL",
    "CREDENTIALS",
    "MNEMONIC",
    "PRIVATEKEY",
    "SECRET",
    "SECRETKEY",
    "SECRETS",
    "TOKEN",
];
const PASSWORD_ENDINGS: &[&str] = &["PASS", "PASSCODE", "PASSPHRASE", "PASSWD", "PASSWORD", "PASSWORDS"];
/// Before `PASS`, these make another word.
const OTHER_PASSES: &[&str] =
    &["ASK", "BAND", "BY", "COM", "ENCOM", "HIGH", "LOW", "MULTI", "OVER", "RENDER", "SUB", "SUR", "TRES"];
const KINDS_OF_PHRASE: &[&str] = &["MNEMONIC", "PASS", "RECOVERY", "SECRET", "SEED"];
pub(super) const ENVIRONMENTS: &[&str] = &[
    "CI",
    "DEV",
    "DEVELOPMENT",
    "LIVE",
    "LOCAL",
    "PROD",
    "PRODUCTION",
    "QA",
    "SANDBOX",
    "STAGE",
    "STAGING",
    "TEST",
    "UAT",
];
/// After a secret's word, these say which one it is, as an environment's name does.
const VARIANTS: &[&str] =
    &["ADMIN", "BASE", "NEW", "OLD", "PREVIOUS", "PRIMARY", "ROOT", "SECONDARY", "V", "VALUE"];
/// Before a secret's word, these make it an amount, as in `MAX_TOKEN`.
const AMOUNTS: &[&str] = &["MAX", "MIN", "NUM", "PER"];
/// What makes a `KEY` a credential.
const KINDS_OF_KEY: &[&str] = &[
    "ACCESS",
    "ACCOUNT",
    "ADMIN",
    "API",
    "APP",
    "AUTH",
    "CLIENT",
    "ENCRYPTION",
    "JWT",
    "LICENSE",
    "MASTER",
    "PRIVATE",
    "SECRET",
    "SIGNING",
];
const LIKELY: &[&str] = &["AUTH", "COOKIE", "DSN", "JWT", "KEY", "KEYS", "PAT", "WEBHOOK"];
const LIKELY_AT_THE_END: &[&str] = &["PEPPER", "PSK", "SALT", "SIG", "SIGNATURE", "SK"];
/// After a secret's word, these name something about the secret, as in `TOKEN_URL`.
const ATTRIBUTES: &[&str] = &[
    "AGE",
    "ALG",
    "ALGORITHM",
    "ARN",
    "AUDIENCE",
    "BACKEND",
    "CACHE",
    "CMD",
    "COMMAND",
    "COUNT",
    "DAYS",
    "DIR",
    "DIRECTORY",
    "DOMAIN",
    "DRIVER",
    "DURATION",
    "EMAIL",
    "ENABLED",
    "ENDPOINT",
    "ENV",
    "EXPIRATION",
    "EXPIRE",
    "EXPIRES",
    "EXPIRY",
    "FIELD",
    "FILE",
    "FORMAT",
    "HASHER",
    "HEADER",
    "HELPER",
    "HOST",
    "HOURS",
    "ID",
    "ISSUER",
    "LEN",
    "LENGTH",
    "LIFETIME",
    "LIMIT",
    "LOCATION",
    "MANAGER",
    "MAX",
    "METHOD",
    "MIN",
    "MINUTES",
    "MODE",
    "NAME",
    "PATH",
    "PATTERN",
    "POLICY",
    "PORT",
    "PREFIX",
    "PROVIDER",
    "REF",
    "REGEX",
    "REGION",
    "REQUIRED",
    "ROUNDS",
    "SCOPE",
    "SECONDS",
    "SIZE",
    "SOCK",
    "SOURCE",
    "STORE",
    "TEMPLATE",
    "TIMEOUT",
    "TTL",
    "TYPE",
    "URI",
    "URL",
    "USER",
    "USERNAME",
    "VERSION",
];
const PUBLIC: &[&str] = &[
    "ARN",
    "BRANCH",
    "BUCKET",
    "CERT",
    "CERTIFICATE",
    "CHECKSUM",
    "COMMIT",
    "DIGEST",
    "DIR",
    "FINGERPRINT",
    "GUID",
    "HOME",
    "HOST",
    "HOSTNAME",
    "ID",
    "IDS",
    "IMAGE",
    "MD",
    "MODEL",
    "NAME",
    "OLDPWD",
    "PATH",
    "PUB",
    "PUBLIC",
    "PUBLISHABLE",
    "PWD",
    "REF",
    "REV",
    "REVISION",
    "SHA",
    "TAG",
    "UUID",
    "VERSION",
];

/// In upper case, split at whatever is no letter and at the humps of `camelCase`.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::with_capacity(name.len() + 4);
    let mut after_lower = false;
    for letter in name.chars() {
        if after_lower && letter.is_ascii_uppercase() {
            spaced.push(' ');
        }
        after_lower = letter.is_ascii_lowercase();
        spaced.push(if letter.is_ascii_alphabetic() { letter.to_ascii_uppercase() } else { ' ' });
    }
    spaced.split_whitespace().map(String::from).collect()
}

fn means_password(word: &str) -> bool {
    PASSWORD_ENDINGS.iter().any(|ending| word.ends_with(ending))
        && !word.strip_suffix("PASS").is_some_and(|start| OTHER_PASSES.contains(&start))
}

/// Where the last word stands that can only mean a credential.
fn certain_word(words: &[String]) -> Option<usize> {
    (0..words.len()).rfind(|&at| {
        let before = at.checked_sub(1).map(|before| words[before].as_str());
        match words[at].as_str() {
            "PHRASE" => before.is_some_and(|before| KINDS_OF_PHRASE.contains(&before)),
            "PWD" | "PW" | "PSK" => before.is_some(),
            "KEY" | "KEYS" => before.is_some_and(|before| KINDS_OF_KEY.contains(&before)),
            "AUTH" => before == Some("BASIC"),
            word => means_password(word) || ENDINGS.iter().any(|ending| word.ends_with(ending)),
        }
    })
}

impl Naming {
    pub fn is_certain(self) -> bool {
        matches!(self, Self::Certain | Self::Password)
    }

    pub fn of(name: &str) -> Self {
        let words = words(name);
        let any_of = |words: &[String], list: &[&str]| words.iter().any(|word| list.contains(&word.as_str()));
        let last = &words[words.len().saturating_sub(1)..];
        match certain_word(&words) {
            Some(at) => {
                let word = words[at].as_str();
                let after = &words[at + 1..];
                let is_variant =
                    |word: &String| [ENVIRONMENTS, VARIANTS].iter().any(|it| it.contains(&&**word));
                let is_itself = after.iter().all(is_variant) || after[0] == "FOR";
                if !is_itself && any_of(after, ATTRIBUTES) {
                    Self::Attribute
                } else if !is_itself || word == "TOKEN" && any_of(&words[..at], AMOUNTS) {
                    Self::Mentioned
                } else if means_password(word) || matches!(word, "PW" | "PWD") {
                    Self::Password
                } else {
                    Self::Certain
                }
            }
            // In a connection string `Pwd` is the password, and in a shell `PWD` is the folder.
            None if name == "Pwd" || name == "pwd" => Self::Password,
            None if any_of(last, PUBLIC) || any_of(&words, &["PUBLIC", "PUBLISHABLE"]) => Self::Public,
            None if any_of(last, &["AUTH", "CREDS"]) => Self::Login,
            None if any_of(last, &["PIN"]) => Self::Pin,
            None if any_of(last, LIKELY) || any_of(last, LIKELY_AT_THE_END) => Self::Likely,
            None => Self::Silent,
        }
    }
}

/// Whether any word of the name is one that secrets go by.
pub(super) fn mentions_secret(name: &str) -> bool {
    let words = words(name);
    // Git's numbered settings only work as a whole.
    !name.starts_with("GIT_CONFIG_KEY_")
        && (certain_word(&words).is_some() || words.iter().any(|word| LIKELY.contains(&word.as_str())))
}
