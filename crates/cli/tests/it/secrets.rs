//! Secrets in the environment, and masks. Every secret here is made up.

use serde_json::json;

use crate::world::{ALL, World, bash, call, holds, lacks, read};

const SECRET: &str = "q7Zr0dummy0Zx81Qp7Lm9xT2";
const KEY_LINE: &str = "MC4CAQAwBQYDK2VwBCIEIJ0dummy0Zx81Qp7Lm9xT2a7Zr0dummy0Zx81Qp7Lm9x";

fn world() -> World {
    let mut world = World::new();
    let variables = [("SECRET_KEY", SECRET), ("PARTITION_KEY", "id"), ("DB", "postgres://me:hunter2@db")];
    world.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
    world
}

#[test]
fn a_withheld_variable_is_named_where_it_is_missed() {
    let world = world();
    world.write("settings.sh", "echo 'secret_key: field required'; exit 1");
    let commands = ["env | rev", "echo $PARTITION_KEY ${DB:?}", "sh settings.sh", "echo SECRET_KEY", "false"];
    let ran = world.play(commands.map(bash).into(), ALL).exits(0);
    holds(&ran.results()[0], &["di=YEK_NOITITRAP"]);
    lacks(&ran.results()[0], &["YEK_TERCES", "2retnuh"]);
    holds(&ran.results()[1], &["`--pass-env DB`", "sandbox.env"]);
    holds(&ran.results()[2], &["`--pass-env SECRET_KEY`"]);
    lacks(&ran.results()[3..].concat(), &["--pass-env"]);
}

#[test]
fn the_user_passes_a_variable_on_and_it_stays_masked() {
    for (flags, fields) in
        [(&["--pass-env", "SECRET_KEY"][..], json!({})), (&[], json!({"sandbox": {"env": ["SECRET_KEY"]}}))]
    {
        let mut world = world();
        world.fields = fields;
        let command = bash("echo ${#SECRET_KEY} $SECRET_KEY $(printenv DB | wc -c)");
        let ran = world.play(vec![command], &[ALL, flags].concat()).exits(0);
        assert_eq!(ran.results()[0].trim(), "24 [masked:SECRET_KEY] 0");
        lacks(&world.stored(), &[SECRET]);
    }
    for mistake in [SECRET, "SECRET_KEY=hunter2"] {
        let ran = world().play(Vec::new(), &["--pass-env", mistake]).exits(2);
        holds(&ran.error(), &["the name of one variable"]);
        lacks(&(ran.out + &ran.err), &[mistake]);
    }
}

#[test]
fn words_and_identifiers_are_not_masked() {
    let world = World::new();
    world.write(
        ".env",
        "PARTITION_KEY=organization_uuid\nURL=postgres://my_shop_app:my_shop_app@db/my_shop_app\n",
    );
    world.write("app.py", "from my_shop_app import db\ndef find(organization_uuid): ...\n");
    let ran =
        world.play(vec![read("app.py"), call("Search", json!({"pattern": "my_shop_app"}))], &[]).exits(0);
    lacks(&ran.results().concat(), &["[masked"]);
    holds(&ran.results()[1], &["from my_shop_app import db"]);
}

#[test]
fn copies_of_secrets_are_masked_wherever_their_file_lies() {
    let world = World::new();
    world.write(".envrc", "export DB_PASSWORD='Tr0ub4dor&3xy'\n");
    world.write("a/b/c/d/e/.env", format!("STRIPE_SK=sk_live_{SECRET}\n"));
    world.write(
        "tls/server.pem",
        format!("-----BEGIN PRIVATE KEY-----\n{KEY_LINE}\n-----END PRIVATE KEY-----\n"),
    );
    world.write("log", format!("Tr0ub4dor&3xy sk_live_{SECRET} {KEY_LINE}"));
    // More than a launch looks at.
    (0..2100).for_each(|number| drop(world.write(format!("a/{number}"), "")));
    for answer in [bash("cat log"), read("log")] {
        let ran = world.play(vec![answer], ALL).exits(0);
        holds(&ran.results()[0], &["[masked:DB_PASSWORD] [masked:STRIPE_SK] [masked:server.pem]"]);
    }
}

#[test]
fn a_private_key_inside_another_file_is_masked_by_the_file_tools() {
    let search = call("Search", json!({"pattern": "pem"}));
    for answer in [read("settings.py"), search] {
        let world = World::new();
        let key = format!("-----BEGIN PRIVATE KEY-----\\n{KEY_LINE}\\n-----END PRIVATE KEY-----");
        world.write("settings.py", format!("# {}\npem = '{key}'\n", "long ".repeat(30_000)));
        holds(&world.play(vec![answer], &[]).exits(0).results()[0], &["pem = ", "[masked:PRIVATE_KEY]"]);
        lacks(&world.stored(), &[KEY_LINE]);
    }
}

#[test]
fn a_key_that_one_tool_has_come_across_is_masked_by_all() {
    let edit = call("Edit", json!({"path": "a.py", "find": "pem =", "replace": "key ="}));
    let search = call("Search", json!({"pattern": "pw", "context": 4}));
    for (first, is_utf16) in [(edit, false), (search.clone(), false), (search, true)] {
        let world = World::new();
        world.write(".env", "DB_PASSWORD=Hx7pQ2mZk9Lw\n");
        let text = format!(
            "\u{feff}pw = 'Hx7pQ2mZk9Lw'\npem = `-----BEGIN PRIVATE KEY-----\n{KEY_LINE}\nQp7Lm9xT2q7Zr0==\n\
             -----END PRIVATE KEY-----`\n"
        );
        let wide = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        world.write("a.py", if is_utf16 { wide } else { text.into_bytes() });
        let ran = world.play(vec![first, bash("tr -d '\\0' < a.py | tail -n 3")], ALL).exits(0);
        ran.results().iter().for_each(|result| holds(result, &["[masked:PRIVATE_KEY]"]));
        lacks(&world.stored(), &[KEY_LINE, "Qp7Lm9xT2q7Zr0"]);
    }
}

#[test]
fn a_vendors_token_is_masked_in_any_file_unless_it_is_a_stand_in_or_the_models_own() {
    let [users, models] =
        ["Hx7p", "Jm4q"].map(|start| format!("ghp_{start}Q2mZk9LwHx7pQ2mZk9La0dummy0Zx81Q"));
    let harmless = "ghp_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx npm_config_fetch_retry_maxtimeout";
    for answer in [bash("git show HEAD:notes"), read("notes"), call("Search", json!({"pattern": "deploy"}))] {
        let world = World::new();
        world.write("notes", format!("deploy with {users}. {harmless}\n"));
        world.git("add notes");
        world.git("commit -qm notes");
        world.write(".env", format!("STRIPE_SK=sk_live_{SECRET}\n"));
        let own = bash(&format!("echo {models} > test; cat test .env"));
        let ran = world.play(vec![answer, own], ALL).exits(0);
        holds(&ran.results()[0], &["deploy with [masked:TOKEN].", harmless]);
        holds(&ran.results()[1], &[&models, "STRIPE_SK=sk_live_"]);
        lacks(&world.stored(), &[&users, SECRET]);
    }
}

#[test]
fn a_secret_that_starts_with_a_token_is_masked_whole() {
    let secret = format!("ghp_Hx7pQ2mZk9LwHx7pQ2mZk9La0dummy0Zx81Q:{SECRET}");
    for answer in [read("log"), bash("cat log"), call("Search", json!({"pattern": "upload"}))] {
        let world = World::new();
        world.write(".env", format!("DEPLOY_TOKEN={secret}\n"));
        world.write("log", format!("upload {secret} now\n"));
        holds(&world.play(vec![answer], ALL).exits(0).results()[0], &["upload [masked:DEPLOY_TOKEN] now"]);
    }
}

#[test]
fn a_token_is_masked_where_a_long_line_is_cut() {
    let search = call("Search", json!({"pattern": "needle"}));
    for (answer, before) in [(read("bundle.js"), 1970), (search, 370)] {
        let world = World::new();
        let filler = |length| ";".repeat(length);
        let token = "ghp_Hx7pQ2mZk9LwHx7pQ2mZk9La0dummy0Zx81Q";
        world.write("bundle.js", format!("needle{}{token}{}", filler(before), filler(3000)));
        world.play(vec![answer, bash("cat bundle.js")], ALL).exits(0);
        lacks(&world.stored(), &["ghp_Hx7p", "0Zx81Q"]);
    }
}

#[test]
fn a_file_of_settings_has_stand_ins_and_a_new_one_gets_no_real_value() {
    let world = World::new();
    world.write(".env", format!("DB_PASSWORD={SECRET}\n"));
    world.write("config.local.yml", "port: 80\npassword: Hx7pQ2mZk9Lw\n");
    let command = bash("rev config.local.yml; . ./.env; echo password: $DB_PASSWORD > config.yml");
    let ran = world.play(vec![command, read("config.local.yml")], ALL).exits(0);
    holds(&ran.results()[0], &["08 :trop"]);
    lacks(&ran.results().concat(), &["wL9kZm2Qp7xH", "Hx7pQ2mZk9Lw"]);
    lacks(&std::fs::read_to_string(world.project.join("config.yml")).unwrap(), &[SECRET]);
}

#[test]
fn a_file_of_settings_keeps_its_secret_through_an_edit_with_a_backup() {
    let world = World::new();
    world.write("config.yml", "port: 80\npassword: Hx7pQ2mZk9Lw\n");
    world.play(vec![bash("sed -i.bak s/80/81/ config.yml; cat config.yml > config.yml.old")], ALL).exits(0);
    for (name, port) in [("config.yml", 81), ("config.yml.bak", 80), ("config.yml.old", 81)] {
        let content = std::fs::read_to_string(world.project.join(name)).unwrap();
        assert_eq!(content, format!("port: {port}\npassword: Hx7pQ2mZk9Lw\n"), "{name}");
    }
}

#[test]
fn a_token_is_masked_whole_though_colour_parts_it() {
    let world = World::new();
    world.write("notes", "ghp_Hx7pQ2mZk9LwHx7pQ2mZk9La0dummy0Zx81Q\n");
    let ran = world.play(vec![bash("grep --color=always dummy notes")], ALL).exits(0);
    assert_eq!(ran.results()[0].trim(), "[masked:TOKEN]");
}

#[test]
fn a_private_key_under_any_name_is_masked_in_output() {
    let world = World::new();
    world.write("deploy", format!("-----BEGIN PRIVATE KEY-----\n{KEY_LINE}\n-----END PRIVATE KEY-----\n"));
    world.git("add deploy");
    let ran = world.play(vec![bash("grep -rn -A2 BEGIN . --exclude-dir=.git")], ALL).exits(0);
    holds(&ran.results()[0], &["deploy-2-[masked:"]);
    lacks(&world.stored(), &[KEY_LINE]);
}
