//! Telling secrets from settings, and standing in for them. Every secret here is made up.

use fastrand::Rng;
use tenon_types::Secrets;
use tenon_types::secret::{FileKind, holds_secret, stand_ins};

const BASE62: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";

fn random(rng: &mut Rng, letters: &str, length: usize) -> String {
    (0..length).map(|_| char::from(letters.as_bytes()[rng.usize(..letters.len())])).collect()
}

fn shown(file: &str, text: &str) -> String {
    String::from_utf8(stand_ins(file.as_ref(), text.as_bytes()).bytes).unwrap()
}

/// What is between `«` and `»` must be replaced, all else must stay, and the way back must be exact.
#[track_caller]
fn check(file: &str, marked: &str) {
    for marked in [marked.to_owned(), format!("\u{feff}{}", marked.replace('\n', "\r\n"))] {
        let text = marked.replace(['«', '»'], "");
        let shown = shown(file, &text);
        assert_eq!(shown.len(), text.len());
        let mut at = 0;
        for (index, part) in marked.split(['«', '»']).enumerate() {
            let now = &shown[at..at + part.len()];
            assert_eq!(now == part, index % 2 == 0, "{part:?} became {now:?}");
            at += part.len();
        }
        let restored = stand_ins(file.as_ref(), text.as_bytes()).restore(format!("{shown}\nA=1").as_bytes());
        assert_eq!(String::from_utf8(restored).unwrap(), text + "\nA=1");
    }
}

#[test]
fn an_env_file_keeps_all_but_its_secrets() {
    check(
        ".env",
        r#"DB_PASSWORD=«Tr0ub4dor&3xy»
PORT=8123
export PGPASSWORD = «two words» # note
#OLD_TOKEN='«old # key»'
# Password: ask somebody for it
# was ghp_«q7Zr0dummy0Zx81Qp7Lm9xT2»
STRIPE_SK=sk_live_«q7Zr0dummy0Zx81Qp7Lm9xT2»
STORAGE=AccountName=a;AccountKey=«2Tx9mL7pQ18xZ0ymmud0rZ7q»==;EndpointSuffix=core.windows.net
SQL="Server=db;Uid=app;Pwd=«hunter2»;"
DATABASE_URL=postgres://my_shop_app:«my_shop_app»@localhost:5432/my_shop_app?sslmode=require
BROKER=amqp://app:«a/b+C9»@queue/vhost
MYSQL=app:«s3cret»@tcp(db:3306)/app
JDBC=jdbc:postgresql://db/app?user=app&password=«hunter3»&ssl=true
OTHER=postgres://app:${DB_PASSWORD}@db/app
REDIS_PASSWORD=${DB_PASSWORD:-«fallback»}
SENTRY_DSN=https://«9f86d081884c7d659a2feaa0c55ad015»@o1.ingest.example/42
HOOK=http://localhost:8080/services/T0AB/«Xb7Qw2Lp9Zr4Ty6Uv1Mn3Kc8»
MYSTERY=«wJa9rXUtnF/K7MD3NG+bPxRf1CYz0p4L2mQv8sTe»
ACCOUNT='{"type":"service","client_secret":"«abc»"}'
PEM="-----BEGIN PRIVATE KEY-----
«MC4CAQAwBQYDK2VwBCIEIJ0dummy0Zx81Qp7Lm9xT2q7Zr0dummy0Zx81Qp7Lm9x»
-----END PRIVATE KEY-----"
API_TOKEN="«first\" line
second»"
SMTP_PASS=«pässwörd»
HEADER="Authorization: basic «bWU6aHVudGVyMg»=="
A=1 PIN_SECRET=«4711» B=2
COPY=«Tr0ub4dor&3xy»
PARTITION_KEY=id
"#,
    );
}

#[test]
fn odd_passwords_and_odd_names_are_found() {
    check(
        ".env",
        r#"SMTP_PASSWORD=«$Welcome1»
B_PASSWORD='«$ecret99»'
D_PASSWORD='«$HOME»'
MONGO=mongodb+srv://u:«$ecretPass»@db/app
shared=1
E_PASSWORD=$shared
F_PASSWORD="$SMTP_PASSWORD"
SESSION_KEY=«k#9v$2m!x@7q(w&z^4p)r*8t»
MYSTERY=«j#8v$2m!x@7q(w&z^4p)r*8t»
NONCE_KEY='«/a;B|x@ 9.q{Z]-+Lm<r4 ~T»'
AUTH_SALT='«p;Q=7@w)e [Vn2*`k:Yd^%|s»'
MAIL_AUTH=bob@x.com:«Sup3rPw9»
ELASTIC_AUTH=elastic:«changeit99»
ORACLE=scott/«Tig3rXy9»@dbhost
DBPASS=«one»
MYSQLPASS=«two»
SMTPPASS=«three»
ADMIN_PASSCODE=«908172»
ADMIN_PIN=«4711»
MNEMONIC=«apple river stone»
WALLET_SEED_PHRASE="«cloud tiger lamp»"
DB_PASSWORD_ADMIN_USER=«Hunter5xyz!»
PASSWORD_FOR_USER=«four»
DB_PASSWORD_PROD_2=«five»
TOKEN_GITHUB=«a8f3k2m9x1»
SECRET_ID=«Xk9mP2vL!b»
MYSQL_PASSWORD=«my.secret.key»
AWS_SECRET_ACCESS_KEY=«/Ja9rXUtnF/dummy/bPxRf1CYz0p4L2mQv8sTe7K»
C_PASSWORD=«<Xk9#mP2$vL>»
export A_PASSWORD=«abcDEF123» OTHER=1
G_PASSWORD=`pass show db`
H_PASSWORD=`«horse and cart»`
DB_DSN=mysql:host=db;dbname=app;password=«six»
"#,
    );
    check(".envrc", "export A_PASSWORD=`./print-it`\n");
    check("jwt.secret", "«c2VjcmV0IQ»==\n");
    check("secrets/db_password.txt", "«hunter»\n");
    check("secrets/db.txt", "DB_PASSWORD=«hunter»\n");
    check("secrets.yml", "passwords:\n  - «one»\n  - '«two»' # note\nhosts:\n  - db\n");
    check("secrets.json", r#"{"passwords": ["«one»", "«two»"], "hosts": ["db"]}"#);
}

#[test]
fn a_loosely_named_file_needs_a_plain_secret() {
    check(
        "locales/en/auth.json",
        r#"{"password":"Password","PASSWORD":"Wrong password!","token":"2FA code"}"#,
    );
    check("k8s/external-secret.yaml", "data:\n  - secretKey: db-password\n    key: prod/db\n");
    check("config/database.yml", "password: postgres\n");
    check("secrets.sh", "TOKEN=$1\npassword=\"$answer\"\n");
    check("secrets/VERSION", "1.2.3\n");
    check("auth.json", r#"{"password":"«Hunter5xyz!»"}"#);
    check("config/database.yml", "a:\n  password: «Tr0ub4dor3xy»\nb:\n  password: «horse»\n");
    check("secrets.sh", "export DB_PASSWORD='«BlueHorseTable»'\n");
    check(".mcp.json", r#"{"env":{"A":"ghp_«q7Zr0dummy0Zx81Qp7Lm9xT2»"}}"#);
}

#[test]
fn numbered_words_and_identifiers_are_not_masked_in_source() {
    for word in ["cl100k_base", "pbkdf2_sha256", "admin123", "password123", "shop2024"] {
        let (mut secrets, source) = (Secrets::default(), format!("open('{word}')"));
        secrets.add_file(".env".as_ref(), format!("A_PASSWORD={word}").as_bytes());
        assert_eq!(secrets.mask(&source), source);
        assert_eq!(secrets.mask(&format!("A_PASSWORD={word}")), "A_PASSWORD=[masked:A_PASSWORD]");
    }
}

#[test]
fn a_header_in_a_variable_is_a_secret() {
    assert!(holds_secret("GIT_CONFIG_VALUE_0", "Authorization: Bearer 0123abcd4567"));
}

#[test]
fn the_other_usual_files_do_too() {
    check(".envrc", "use flake\nexport TOKEN=$(pass show a)\nexport API_KEY='«it''s»'\n");
    check(
        ".npmrc",
        "@a:registry=https://npm.example/\n//npm.example/:_authToken=«abc-123»\nsave-exact=true\n",
    );
    check(".pypirc", "[pypi]\nusername = __token__\npassword: «hunter2»\n");
    check(".netrc", "machine a.example login me password «hunter2»\nmachine b\n  password \"«a b»\"\n");
    check(".pgpass", "db:5432:app:me:«hun:ter2»\n");
    check(".git-credentials", "https://x-access-token:«hunter2»@git.example/a\n");
    check(".vault-token", "hvs.«CAESIJ0dummy0Zx81Qp7Lm9xT2»\n");
    check("credentials", "[default]\naws_access_key_id = AKIA«Z7DUMMY4Q2X7LM3T»\nregion = eu-west-1\n");
    check(
        "a.tfvars",
        "size = 3\ndb_password = \"«hunter2»\"\nsecret = <<EOT\n«one\ntwo»\nEOT\nzone = \"a\"\n",
    );
    check("secrets.yml", "db:\n  password: |\n    «hunter2»\n  user: me\nsecrets:\n  token: «abc» # note\n");
    check(
        "credentials.json",
        r#"{"id":7,"token":null,"secrets":{"a":1},"refreshToken":"«abc»",
  "private_key": "-----BEGIN PRIVATE KEY-----\n«MC4CAQAwBQYDK2Vw»\n«BCIEIJ0dummy0Zx8»\n-----END PRIVATE KEY-----\n"}"#,
    );
}

#[test]
fn ordinary_settings_are_no_secrets() {
    for line in [
        "PARTITION_KEY=id",
        "PARTITION_KEY=organization_uuid",
        "SORT_KEY=createdAtTimestamp",
        "CACHE_KEY=v1-deps-linux-x64",
        "TOKEN_URL=https://auth.example/oauth2/token",
        "PASSWORD_MIN_LENGTH=12",
        "USE_TOKEN=true",
        "MAX_TOKENS=4096",
        "AUTH_METHOD=ldap",
        "TOKEN_DECIMALS=18",
        "MAX_TOKEN=4096",
        "PASS_THRESHOLD=0.8",
        "REFRESH_TOKEN_LIFE=30d",
        "PASSWORD_HASHER=argon2",
        "FETCH_CREDENTIALS=include",
        "PASSWORD_RESET_TEMPLATE=emails/reset.html",
        "PASS_RATE=80",
        "TOKEN_SYMBOL=USDC",
        "TOKEN_SUPPLY=1000000000",
        "TOKEN_ENCODING=cl100k_base",
        "PASSWORD_SCHEME=pbkdf2_sha256",
        "PROXY_BYPASS=localhost",
        "LED_PIN=13",
        "PASSWORD_RESET_LINK=https://app.example/reset",
        "GPG_KEY=me2@example.com",
        "SECRET_NAME=MyApp-Prod-v2",
        "ACTION=actions/checkout@v4",
        "JWT_ALGORITHM=HS256",
        "SECRET_KEY=",
        "API_KEY=<your key>",
        "GOOGLE_APPLICATION_CREDENTIALS=project-4f3a2b1c9d8e.json",
        "TLS_KEY=/etc/ssl/private/server",
        "GIT_COMMIT=9f86d081884c7d659a2feaa0c55ad015a3bf4f1b",
        "CLIENT_ID=0b1e4c52-7f3a-4d19-9c6e-2a8d5f7b3e10",
        "LLM=meta-llama/Llama-3.1-8B-Instruct",
        "RUSTUP_TOOLCHAIN=1.95.0-x86_64-unknown-linux-gnu",
        "CFLAGS=-I/nix/store/9f86d081884c7d659a2feaa0c55ad015-zlib/include",
        "API=https://ep-9f86d081884c7d659a2f.db.example.com:8443/v1/users/me@example.com",
        "HANDLER=AbstractSingletonProxyFactoryBean",
        "SKIN=sk-learn-compatible",
        "GIT_CONFIG_KEY_0=http.extraheader",
    ] {
        let (name, value) = line.split_once('=').unwrap();
        assert!(!holds_secret(name, value), "{line}");
        assert!(stand_ins(".env".as_ref(), line.as_bytes()).is_empty(), "{line}");
    }
}

#[test]
fn random_values_are_secrets_under_any_name() {
    let mut rng = Rng::with_seed(1);
    let (base64, base64_url) = (format!("{BASE62}+/"), format!("{BASE62}-_"));
    for (letters, length) in [(BASE62, 24), ("0123456789abcdef", 32), (&base64, 40), (&base64_url, 43)] {
        let values: Vec<_> = (0..1000).map(|_| random(&mut rng, letters, length)).collect();
        let missed = |name| values.iter().filter(|value| !holds_secret(name, value)).collect::<Vec<_>>();
        assert!(missed("THING").len() <= 2, "{:?}", missed("THING"));
        assert_eq!(missed("THING_KEY"), [""; 0]);
        assert_eq!(missed("THING_SECRET"), [""; 0]);
    }
}

#[test]
fn words_are_masked_only_where_they_stand_as_a_password() {
    let mut secrets = Secrets::default();
    let file = "DB_PASSWORD=my_shop_app\nURL=postgres://me:my_shop_app@db\nA_SECRET=Tr0ub4dor&3xy\n\
                B_SECRET=your-secret-goes-right-here\nC_SECRET=correct-horse-battery\nD_SECRET=dev";
    secrets.add_file(".env".as_ref(), file.as_bytes());
    let ordinary = "from my_shop_app import db # your-secret-goes-right-here D_SECRET=development";
    assert_eq!(secrets.mask(ordinary), ordinary);
    assert_eq!(
        secrets.mask("DB_PASSWORD=my_shop_app me:my_shop_app@db Tr0ub4dor&3xy correct-horse-battery"),
        "DB_PASSWORD=[masked:DB_PASSWORD] me:[masked:URL]@db [masked:A_SECRET] [masked:C_SECRET]"
    );
}

#[test]
fn a_stand_in_has_the_shape_of_its_secret_and_nothing_else_of_it() {
    let value = |value: &str| shown(".env", &format!("A_SECRET={value}")).split_off(9);
    assert_eq!(value("Tr0ub4dor&3xy"), value("9!zzzzzzzzzzZ"));
    assert!(value("9f86d081884c7d659a2f").bytes().all(|byte| byte.is_ascii_hexdigit()));
    assert!(value("20240131").bytes().all(|byte| byte.is_ascii_digit()));
    let uuid = value("0b1e4c52-7f3a-4d19-9c6e-2a8d5f7b3e10");
    assert_eq!(uuid.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
    let file = shown(".env", "A_TOKEN=same\nB_TOKEN=same\nA_TOKEN=else");
    let values: Vec<_> = file.lines().map(|line| &line[8..]).collect();
    assert!(values[0] == values[1] && values[0] != values[2], "{file}");
}

#[test]
fn an_edited_file_gets_its_secrets_back() {
    let text = "PORT=1\nPIN_SECRET=4711\nDB_PASSWORD=Tr0ub4dor&3xy\nOLD_TOKEN=abcd1234efgh\n";
    let file = stand_ins(".env".as_ref(), text.as_bytes());
    let shown = shown(".env", text);
    let pin = &shown[18..22];
    let edit = |text: &str| {
        let kept = text.split("OLD_TOKEN").next().unwrap().replace("DB_PASSWORD=", "export RENAMED=");
        format!("NEW_TOKEN=fresh\nPORT={pin}\n{kept}")
    };
    assert_eq!(String::from_utf8(file.restore(edit(&shown).as_bytes())).unwrap(), edit(text));
}

#[test]
fn any_encoding_is_kept() {
    let text = "\u{feff}NAME=é\r\nA_TOKEN=hunter2\r\n";
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let file = stand_ins(".env".as_ref(), &utf16(text));
    assert_eq!(file.bytes, utf16(&shown(".env", text)));
    assert_eq!(file.restore(&[file.bytes.clone(), utf16("B=1")].concat()), utf16(&format!("{text}B=1")));
    let latin = b"NAME=\xe9\nA_TOKEN=h\xe9h\xe9\n";
    let file = stand_ins(".env".as_ref(), latin);
    assert!(file.bytes.starts_with(b"NAME=\xe9\nA_TOKEN=") && file.bytes[15..].is_ascii());
    assert_eq!(file.restore(&file.bytes[5..]), latin[5..]);
}

#[test]
fn no_text_breaks_the_reading_or_the_way_back() {
    let pieces = "A_TOKEN|KEY|a|=|:|: | |\n|\r|\"|'|\\|#|://|@|/|é|${|}|<<|;|-----BEGIN |PRIVATE KEY-----|-----END|\
                  sk-|Xb7Qw2Lp9Zr4Ty6Uv1Mn3Kc8|password |@tcp(|.|Bearer ";
    let (pieces, mut rng): (Vec<_>, _) = (pieces.split('|').collect(), Rng::with_seed(2));
    for _ in 0..5000 {
        let text: String = (0..rng.usize(..24)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        let file = stand_ins(rng.choice([".env", ".netrc", ".pgpass"]).unwrap().as_ref(), text.as_bytes());
        assert_eq!(file.bytes.len(), text.len(), "{text:?}");
        let restored = file.restore(&[&file.bytes[..], b"\n"].concat());
        assert_eq!(String::from_utf8_lossy(&restored), format!("{text}\n"));
        file.secrets.mask(&text);
        Secrets::default().add_variable("A_TOKEN", &text);
    }
}

#[test]
fn a_map_an_option_and_a_default_can_hold_a_secret() {
    check(
        "prod.tfvars",
        "db_passwords = {\n  admin = \"«Hx7pQ2mZk9La»\"\n  region = \"us-east-1\"\n}\nsize = \"db.r6g.x1\"\n",
    );
    check("k8s/secret.yaml", "kind: Secret\ndata:\n  mysql-root: «SHg3cFEybVprOUxi»\ntype: Opaque\n");
    check(
        "config/secrets.yml",
        "password: <%= ENV.fetch(\"DB_PASSWORD\") { \"«Hx7pQ2mZk9Lw»\" } %>\ntoken: <%= ENV[\"A\"] %>\n",
    );
    check(".env", "REDIS_ARGS=--requirepass «Hx7pQ2mZk9Le» --port 6379\nWIFI_PSK=«correcthorse»\n");
    check(".env", "WIFI_PASSWORD=\"«nothing to see here»\"\n");
    check("secrets.json", r#"{"Token": {"Issuer": "MyShop2024"}}"#);
    check(".vault_pass", "«correcthorse»\n");
    check("secrets.yml", "password:\n  production: «Hx7pQ2mZk9Lw»\napi_key:\n  live: «9f8e7d6c5b4a»\n");
    check("terraform.tfstate", r#"{"db_password": {"value": "«Jm4pW2mZk9Lc»", "type": "string"}}"#);
    check(".env", "A_PASSWORD=\"«your monkey ate it»\"\nB_PASSWORD=\"«my secret is safe here»\"\n");
    check(".env", "A_PASSWORD=your_pass_here\nB_PASSWORD=your_credentials\n");
}

#[test]
fn a_file_of_settings_counts_for_a_secret_that_is_named_or_has_a_known_shape() {
    check("config.json", r#"{"port": 80, "db": {"password": "«Hx7pQ2mZk9Lw»"}}"#);
    check("app.local.toml", "url = \"postgres://app:«Hx7pQ2mZk9Lw»@db/app\"\n");
    check("settings.yml", "deploy: «ghp_Hx7pQ2mZk9LwHx7pQ2mZk9La0dummy0Zx81Q»\n");
    check(
        "config/production.yml",
        "password:\n  live: «Lx7pQ2mZk9Lq»\napi_keys: [\"«Mk8e7D6c5B4a1f8E7d6c5b4A2f8e7d63»\"]\n",
    );
    check(
        "config/app.yml",
        "password: «Hx7pQ2mZk9Lw»\ntenant: 9f8e7d6c-5b4a-4f8e-8d6c-5b4a9f8e7d6c\n\
         api_key: «1a2b3c4d-5e6f-4a7b-8c9d-0e1f2a3b4c5d»\n",
    );
    assert_eq!(["tests/config.yml", "config.test.yml"].map(|name| FileKind::of(name.as_ref())), [None; 2]);
    check("tokenizer_config.json", r#"{"unk_token": "@@UNK1@@"}"#);
    check("config.json", r#"{"usdcToken": "0xA1b2C3d4E5f6A7b8C9d0A1b2C3d4E5f6A7b8C9d0"}"#);
    check("config.yml", "password: postgres\nsite: 9f8e7d6c5b4a9f8e7d6c5b4a9f8e7d6c\n");
}

#[test]
fn types_aliases_labels_and_placeholders_are_no_secrets() {
    check("terraform.tfstate", r#"{"value": {"password": "«hunter2»"}, "type": {"password": "string"}}"#);
    check("secrets.yml", "base: &pw one\ndb_password: *pw\nother_password: «*unknown»\n");
    check("credentials.json", r#"{"password": "Password"}"#);
    check(".env", "OPENAI_API_KEY=your-api-key-here\nSECRET_KEY=change-me-in-production\n");
}

#[test]
fn a_token_is_told_after_an_escape_and_no_name_or_path_is() {
    let masked = |text: &str| {
        let secrets = Secrets::default();
        secrets.learn_from(text);
        secrets.mask(text).into_owned()
    };
    let token = "ghp_Hx7pQ2mZk9LwHx7pQ2mZk9La0dummy0Zx81Q";
    for (before, after) in [("out:\\n", "\\n"), ("x%3A", "%40h"), ("https://", "@host"), ("npm_token-", ".")]
    {
        assert_eq!(masked(&[before, token, after].concat()), [before, "[masked:TOKEN]", after].concat());
    }
    assert_eq!(
        masked("sk-admin-Hx7pQ2mZk9LwHx7pQ2mZk9La sk-Hx7pQ2m-k9LwHx7pQ2mZk9"),
        "[masked:TOKEN] [masked:TOKEN]"
    );
    assert_eq!(
        masked("sntrys_eyJpYXQiOjE3MTIzNDU2Nzgu+Q==_Wq3dummy77xYzK8/N2pL5vB9 on"),
        "[masked:TOKEN] on"
    );
    let names = "hf_GPT2LMHeadModelWithValueHead hf_hub-4f3a9c1e7b2d8a6f /tmp/npm_9f8e7d6c5b4a9f8e7d6c5b4a9f8e7d6c \
                 sk-9f8e7d6c-5b4a-4f8e-8d6c-5b4a9f8e7d6c task-Hx7pQ2mZk9LwHx7pQ2mZk9La0dummy";
    assert_eq!(masked(names), names);
    assert_eq!(Secrets::default().masks_in("a [masked:TOKEN]").count(), 1);
}
