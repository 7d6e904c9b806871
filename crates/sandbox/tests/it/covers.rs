//! Commands see stand-ins for secrets, and no real value is lost by what they do to them.

use std::sync::Arc;

use tenon_sandbox::{Cause, Level, SecretFiles};
use tenon_testkit::limits::Machine;

use crate::world::{Session, Setup, World, each, read_object};

const LEVELS: &[Setup] =
    &[(Level::Full, None), (Level::Full, Some(1)), (Level::Basic, None), (Level::Basic, Some(2))];
const VALUE: &str = "Tr0ub4dor3xy";
const ENV: &str = "PORT=1\nDB_PASSWORD=Tr0ub4dor3xy\n";
const KEY: &str = "-----BEGIN PRIVATE KEY-----\nTr0ub4dor3xyMC4CAQAwBQYDK2VwBCIEIJ0dummy0Zx81Qp7Lm9xT2q7Zr0dummy\n-----END PRIVATE KEY-----\n";

struct Covered {
    session: Session,
    files: Arc<SecretFiles>,
}

impl Covered {
    async fn start(world: &mut World) -> Self {
        let new = || SecretFiles::new(world.policy.folders.clone(), &[], Arc::default(), read_object);
        let files = world.policy.secret_files.clone().unwrap_or_else(new);
        world.policy.secret_files = Some(files.clone());
        files.search();
        Self { session: world.start().await, files }
    }

    /// The output, and why changes were refused.
    async fn run(&self, script: &str) -> (String, Vec<Cause>) {
        self.files.search();
        let output = self.session.run(script).await.output;
        assert!(!output.contains(VALUE), "{script}: {output}");
        (output, self.session.sandbox.covered().1.into_iter().map(|refusal| refusal.cause).collect())
    }

    async fn ok(&self, script: &str) -> String {
        let (output, refused) = self.run(&format!("set -e; {script}; echo -n done")).await;
        assert_eq!(refused, [], "{script}");
        output.strip_suffix("done").ok_or(format!("{script}: {output}")).unwrap().into()
    }
}

#[test]
fn untracked_secrets_have_stand_ins_wherever_they_lie() {
    for write in [true, false] {
        each(LEVELS, async |mut world| {
            world.policy.write = write;
            let names = [".env", ".envrc", "a/b/c/d/build/.env.local", "config/dev", "inner/.env"];
            names.iter().for_each(|name| drop(world.write(world.root.join(name), ENV)));
            let keys = ["server.key", "tls/a.pem", "ops/deploy", "ops/host.bak", "ops/example.com"];
            world.write("my project/ops/example.com.pub", "public");
            world.outside("touch ops/{1..400}.json");
            world.write("my project/sa.json", &format!(r#"{{"private_key": {KEY:?}{:2000}}}"#, ""));
            keys.iter().for_each(|name| drop(world.write(world.root.join(name), KEY)));
            world.outside(
                "git init -q; git init -q inner; ln -s config/dev .env.dev; ln .env .env.twin
                 mkdir -p node_modules/p; echo TOKEN=f1xtureT0ken | tee .env.test node_modules/p/.env
                 echo certificate > tls/b.pem; git add .env.test",
            );
            let covered = Covered::start(&mut world).await;
            for name in names {
                let shown = covered.ok(&format!("cat {name}")).await;
                assert!(shown.starts_with("PORT=1\nDB_PASSWORD=") && shown.len() == ENV.len(), "{shown}");
            }
            covered.run("grep -r . . --exclude-dir=.git; cat /proc/self/cwd/.env; ln .env x; cat x").await;
            covered
                .run("ln -s $PWD/.env $TMPDIR/l; cat $TMPDIR/l; cat /dev/stdin < .env; tar c . | strings")
                .await;
            for name in keys.into_iter().chain(["sa.json"]) {
                assert!(covered.ok(&format!("cat {name}")).await.contains("--allow-secrets"), "{name}");
            }
            let open = covered.ok("cat .env.test node_modules/p/.env tls/b.pem").await;
            assert_eq!(open, "TOKEN=f1xtureT0ken\nTOKEN=f1xtureT0ken\ncertificate\n");
            covered.run("echo A=1 >> .env").await;
            assert_eq!(world.outside("cat .env") == ENV, !write);
        });
    }
}

#[test]
fn edits_reach_the_real_file_with_the_real_values() {
    let edited = ENV.replace("PORT=1", "PORT=2");
    for (script, file, wanted) in [
        ("echo A=1 >> app/.env", "app/.env", &*format!("{ENV}A=1\n")),
        ("sed -i s/=1$/=2/ app/.env", "app/.env", &edited),
        ("sed -i.bak s/=1$/=2/ app/.env", "app/.env app/.env.bak", &format!("{edited}{ENV}")),
        ("sed s/=1$/=2/ app/.env > $TMPDIR/t; mv $TMPDIR/t app/.env", "app/.env", &edited),
        ("cat app/.env > $TMPDIR/t; echo > app/.env; cat $TMPDIR/t > app/.env", "app/.env", ENV),
        ("mv app/.env .env.old", ".env.old", ENV),
        ("cat app/.env > .env.production; rm -r app", ".env.production", ENV),
        ("echo A=1 >> app/.env; mv app web; echo B=2 >> web/.env", "web/.env", &format!("{ENV}A=1\nB=2\n")),
    ] {
        each(LEVELS, async |mut world| {
            world.write("my project/app/.env", ENV);
            let covered = Covered::start(&mut world).await;
            covered.ok(script).await;
            assert_eq!(world.outside(&format!("cat {file}")), wanted, "{script}");
            covered.ok("grep -r PASSWORD .").await;
            Covered::start(&mut world).await.ok("grep -r PASSWORD .").await;
        });
    }
}

#[test]
fn no_command_loses_a_secret_or_brings_it_into_the_open() {
    for (script, cause) in [
        ("rm -r app", Cause::WouldLose),
        ("git clean -fdxq", Cause::WouldLose),
        ("echo PORT=2 > app/.env", Cause::WouldLose),
        ("sed -i /PASSWORD/d app/.env", Cause::WouldLose),
        ("echo other > app/a.key", Cause::WouldLose),
        ("mv app/.env app/a.key", Cause::WouldExpose),
        ("mv app/.env $TMPDIR", Cause::WouldExpose),
        ("mv app/.env notes.txt; cat notes.txt", Cause::WouldExpose),
        ("touch x; ln x .env.x; cat app/.env > x", Cause::WouldExpose),
    ] {
        each(LEVELS, async |mut world| {
            world.write("my project/app/.env", ENV);
            world.write("my project/app/a.key", KEY);
            world.outside("git init -q");
            let covered = Covered::start(&mut world).await;
            let before = covered.ok("cat app/.env app/a.key").await;
            assert_eq!(covered.run(script).await.1.first(), Some(&cause), "{script}");
            assert_eq!(world.outside("cat app/.env app/a.key"), format!("{ENV}{KEY}"), "{script}");
            assert_eq!(covered.ok("cat app/.env app/a.key").await, before, "{script}");
            covered.run("grep -r . . $TMPDIR --exclude-dir=.git").await;
        });
    }
}

#[test]
fn a_folder_that_marks_its_files_as_secrets_keeps_its_name() {
    each(LEVELS, async |mut world| {
        world.write("my project/secrets/db_password.txt", VALUE);
        let covered = Covered::start(&mut world).await;
        assert_eq!(covered.run("mv secrets plain").await.1, [Cause::WouldExpose]);
        covered.ok("mkdir config; mv secrets config").await;
        Covered::start(&mut world).await.ok("cat config/secrets/*").await;
    });
}

#[test]
fn a_search_follows_folders_that_come_go_and_swap() {
    each(&LEVELS[..1], async |mut world| {
        world.outside("mkdir -p a/inner b/inner c/x/y; touch c/CACHEDIR.TAG");
        let covered = Covered::start(&mut world).await;
        for change in [
            format!("echo TOKEN={VALUE}1 > a/inner/.env"),
            format!("mv a t; mv b a; mv t b; echo TOKEN={VALUE}2 > a/inner/.env"),
            format!("echo TOKEN={VALUE}3 > c/x/y/.env; rm c/CACHEDIR.TAG"),
            format!("rm -r a; mkdir -p a/inner/new; echo TOKEN={VALUE}4 > a/inner/new/.env"),
        ] {
            world.outside(&change);
            let count = world.outside("grep -r TOKEN= . | wc -l");
            assert_eq!(covered.ok("grep -r TOKEN= .").await.lines().count().to_string(), count.trim());
        }
    });
}

#[test]
fn a_process_that_outlasts_its_command_gets_stand_ins_for_a_new_file() {
    for there in ["web/app", "."] {
        each(&LEVELS[..1], async |mut world| {
            world.outside(&format!("mkdir -p {there}; mkfifo seen"));
            let covered = Covered::start(&mut world).await;
            let server =
                "until grep -qs PORT web/app/.env && ! grep -q Tr0ub web/app/.env; do sleep .01; done";
            covered.ok(&format!("({server}; cat web/app/.env > seen) & true")).await;
            world.write("my project/web/app/.env", ENV);
            let seen = world.outside("timeout 60 cat seen");
            assert!(seen.starts_with("PORT=1\nDB_PASSWORD=") && !seen.contains(VALUE), "{seen}");
        });
    }
}

#[test]
fn a_tracked_file_with_no_new_secret_is_like_any_other() {
    each(LEVELS, async |mut world| {
        world.outside(
            "git init -q -b main; printf 'POOL=1\\nDB_PASSWORD=postgres\\n' > .env.test; git add .; git commit -qm 1
             git checkout -qb other; sed -i s/1/2/ .env.test; git commit -qam 2
             git checkout -q main; sed -i s/1/3/ .env.test",
        );
        world.policy.git = true;
        let covered = Covered::start(&mut world).await;
        covered.ok("git stash -q; git stash pop -q; git commit -qam 3; ! git merge -q other").await;
        covered.ok("git merge --abort").await;
        assert_eq!(world.outside("git status -s; cat .env.test"), "POOL=3\nDB_PASSWORD=postgres\n");
    });
}

#[test]
fn git_sees_a_tracked_file_again_once_its_secret_is_gone() {
    for save in ["echo PORT=2 > .env", "echo PORT=2 > new; mv new .env"] {
        each(LEVELS, async |mut world| {
            world.outside("git init -q; echo PORT=0000 > .env; git add .; git commit -qm 1");
            world.write("my project/.env", ENV);
            world.policy.git = true;
            let covered = Covered::start(&mut world).await;
            covered.ok("git status").await;
            world.outside(save);
            covered.ok("git stash -q; git stash pop -q; git commit -qam 2").await;
            assert_eq!(world.outside("git show HEAD:.env; cat .env"), "PORT=2\nPORT=2\n", "{save}");
        });
    }
}

#[test]
fn git_does_not_revert_a_tracked_file_whose_secret_another_holds() {
    each(LEVELS, async |mut world| {
        world.outside("git init -q; touch .env.dev code; git add .; git commit -qm 1; echo 1 > code");
        world.write("my project/.env", ENV);
        world.write("my project/.env.dev", &format!("{ENV}MINE=1\n"));
        world.policy.git = true;
        let covered = Covered::start(&mut world).await;
        assert_eq!(covered.run("git stash; git stash pop; rm .env.dev").await.1, [Cause::WouldRevert]);
        assert_eq!(world.outside("cat .env.dev"), format!("{ENV}MINE=1\n"));
    });
}

#[test]
fn a_secret_can_pass_between_files_and_drop_out_of_a_tools_state() {
    each(LEVELS, async |mut world| {
        let (old, other) = (format!(r#"{{"password": "{VALUE}5"}}"#), "TOKEN=s0meT3stT0ken\n");
        for (name, content) in [(".env.a", ENV), (".env.b", other), ("terraform.tfstate", &old)] {
            world.write(world.root.join(name), content);
        }
        let covered = Covered::start(&mut world).await;
        covered.ok("cat .env.a >> .env.b; echo > .env.a; echo {} > terraform.tfstate").await;
        assert_eq!(world.outside("cat .env.a .env.b *.tfstate"), format!("\n{other}{ENV}{{}}\n"));
    });
}

#[test]
fn what_the_user_saves_is_covered_again() {
    each(LEVELS, async |mut world| {
        world.write("my project/.env", ENV);
        let covered = Covered::start(&mut world).await;
        covered.ok("true").await;
        for (save, port) in [
            ("sed -i s/PORT=1/PORT=2/ .env", 2),
            ("mv .env .env~; sed s/PORT=2/PORT=3/ .env~ > .env; rm .env~", 3),
            ("mkdir -p x/y; mv .env x/y/.env; sed s/PORT=3/PORT=4/ x/y/.env > .env", 4),
        ] {
            world.outside(save);
            assert!(covered.ok("grep -r . .").await.contains(&format!("./.env:PORT={port}")), "{save}");
        }
        // While a command runs, which edits the old file.
        world.outside("mkfifo started");
        let script = "echo A=1 >> .env; echo > started
            until grep -q PORT=5 .env && ! grep -q Tr0ub .env; do sleep .01; done; cat .env";
        let mut user = std::process::Command::new("bash");
        user.args(["-c", "read < started; sed s/PORT=4/PORT=5/ .env > new; mv new .env"]);
        let mut user = user.current_dir(&world.root).spawn().unwrap();
        let (output, refused) = covered.run(script).await;
        user.wait().unwrap();
        assert!(output.contains("PORT=5") && refused == [Cause::ChangedMeanwhile], "{output} {refused:?}");
        assert_eq!(world.outside("cat .env"), ENV.replace("PORT=1", "PORT=5"));
    });
}

#[test]
fn what_a_command_makes_stays_usable_until_the_user_changes_it() {
    each(LEVELS, async |mut world| {
        let covered = Covered::start(&mut world).await;
        let own = "TOKEN=s0meT3stT0ken\nown key\n";
        covered.ok("echo TOKEN=s0meT3stT0ken > .env; echo own key > t; mv t test.key").await;
        assert_eq!(covered.ok("cat .env test.key").await, own);
        assert!(!covered.session.sandbox.is_outdated().await);
        covered.ok("printf -- '-----BEGIN PRIVATE KEY-----\\n%0100d' 0 > host").await;
        assert!(covered.ok("cat host").await.starts_with("-----BEGIN"));
        let other = Covered::start(&mut world).await;
        assert_eq!(other.ok("cat .env test.key; rm test.key").await, own);
        world.outside(&format!("echo DB_PASSWORD={VALUE} >> .env"));
        assert!(other.ok("cat .env").await.contains("DB_PASSWORD="));
        assert_eq!(covered.session.sandbox.is_outdated().await, world.level == Level::Basic);
    });
}

#[test]
fn stand_ins_are_not_committed_with_the_rest() {
    each(LEVELS, async |mut world| {
        world.write("my project/app/.env", ENV);
        world.outside("git init -q --template=; touch app/code; mkfifo .env");
        world.policy.git = true;
        let covered = Covered::start(&mut world).await;
        assert!(
            covered.ok("git add -A; git commit -qm all; git clean -fd; cat .env").await.contains("hides")
        );
        assert_eq!(world.outside("git ls-files; git status --short"), "app/code\n?? app/.env\n");
    });
}

#[test]
fn stand_ins_are_not_committed_by_the_command_that_copies_or_moves_them() {
    for change in
        ["cat app/.env > app/.env.bak", "mv app lib", "mv app/.env .env.bak; cat .env.bak > app/.env"]
    {
        each(LEVELS, async |mut world| {
            world.write("my project/app/.env", ENV);
            world.outside("git init -q; touch code");
            world.policy.git = true;
            Covered::start(&mut world).await.ok(&format!("{change}; git add -A")).await;
            assert_eq!(world.outside("git ls-files"), "code\n", "{change}");
        });
    }
}

#[test]
fn stand_ins_are_not_committed_to_a_new_repository_nor_by_force() {
    each(LEVELS, async |mut world| {
        world.write("my project/my app/.env", ENV);
        world.policy.git = true;
        let covered = Covered::start(&mut world).await;
        covered
            .ok("touch code; git init -q; git add -A; git config user.name Other; git commit -qm all")
            .await;
        let forced = covered.run("git add -f 'my app/.env' || echo failed").await.0;
        assert!(forced.contains("cannot be committed") && forced.ends_with("failed\n"), "{forced}");
        assert_eq!(world.outside("git ls-files; git status --short"), "code\n?? \"my app/\"\n");
    });
}

#[test]
fn a_command_can_change_what_git_leaves_out_and_remove_its_own_repository() {
    each(LEVELS, async |mut world| {
        world.write("my project/.env", ENV);
        world.policy.git = true;
        let covered = Covered::start(&mut world).await;
        covered.ok("touch a b c; git init -q --template=; git add a").await;
        covered.ok("echo b >> .git/info/exclude; git add -A").await;
        assert_eq!(world.outside("git ls-files; cat .git/info/exclude"), "a\nc\nb\n");
        covered.ok("rm -rf .git").await;
        assert_eq!(world.outside("ls -A"), ".env\na\nb\nc\n");
    });
}

#[test]
fn a_tracked_file_that_the_user_has_filled_in_is_neither_read_nor_overwritten() {
    for (format, flag) in [("sha1", "--no-skip-worktree"), ("sha256", "--skip-worktree")] {
        each(LEVELS, async |mut world| {
            world.outside(&format!(
                "git init -q --object-format={format}; echo DB_PASSWORD= > .env; echo one > code
                 printf 'TOKEN=f1xtureT0ken\\r\\n' | tee .env.test > .env.ci; echo '.env.ci eol=crlf' > .gitattributes
                 git add .; git commit -qm first; git update-index {flag} .env"
            ));
            world.write("my project/.env", ENV);
            world.policy.git = true;
            let covered = Covered::start(&mut world).await;
            assert!(covered.ok("cat .env; git diff").await.starts_with("PORT=1\nDB_PASSWORD="));
            // What Git has is no secret, nor is a command's change to it.
            covered.ok("echo two > code; echo A=1 >> .env.test").await;
            assert_eq!(covered.ok("cat .env.test .env.ci | grep -c f1xtureT0ken").await, "2\n");
            covered.ok("git add -A; git commit -qam second").await;
            assert_eq!(world.outside("git show --name-only --format="), ".env.test\ncode\n");
            covered.run("git reset --hard; git checkout HEAD .env; git stash; cat .env").await;
            assert_eq!(world.outside("cat .env"), ENV);
        });
    }
}

#[test]
fn a_script_that_would_replace_a_hidden_key_stops_there() {
    each(LEVELS, async |mut world| {
        world.write("my project/k.pem", KEY);
        let covered = Covered::start(&mut world).await;
        assert_eq!(covered.run("echo new > k.pem && echo new > c.pem").await.1, [Cause::WouldLose]);
        assert_eq!(world.outside("ls; cat k.pem"), format!("k.pem\n{KEY}"));
    });
}

#[test]
fn a_read_only_secrets_file_can_be_copied() {
    let test = async |mut world: World| {
        world.write("my project/app/.env", ENV);
        world.outside("chmod 400 app/.env");
        Covered::start(&mut world).await.ok("cp -r app copy").await;
        assert_eq!(world.outside("stat -c %a copy/.env; cat copy/.env"), format!("400\n{ENV}"));
    };
    Machine::WithoutOverride.run(|| each(&LEVELS[..2], test));
}

#[test]
fn git_works_beside_denied_files_that_it_tracks_and_prints_none() {
    // Git compares the content of a file that is as new as the index.
    for (write, age) in [(false, "tomorrow"), (true, "tomorrow"), (false, "yesterday"), (true, "yesterday")] {
        each(&[LEVELS[0], LEVELS[2]], async |mut world| {
            world.outside(&format!(
                "git init -q; mkdir vault; echo '*.yml diff=yaml' > .gitattributes; echo one > open
                 for version in 1 2; do
                     echo {VALUE} $version | tee 'my keys.yml' vault/file; touch -d \"{age} -$version sec\" my* vault/file
                     git add .; git commit -qm $version
                 done
                 echo {VALUE} | tee -a my* loose.yml; echo two > open"
            ));
            (world.policy.write, world.policy.git) = (write, write);
            world.policy.denied =
                ["my keys.yml", "loose.yml", "vault"].map(|name| world.root.join(name)).into();
            world.policy.denied_globs = vec!["*.yml".into(), "./vault/".into()];
            let covered = Covered::start(&mut world).await;
            assert!(covered.ok("git diff").await.contains("-one\n+two\n"));
            assert_eq!(covered.ok("git diff HEAD --name-only").await, "open\n");
            assert!(
                covered.ok("git log -p; git log -p --text; git show; git grep . HEAD").await.contains("+one")
            );
            assert!(covered.ok("git archive HEAD | tar xO").await.contains("one"));
            covered
                .run("cat *.yml vault/file; git grep .; git blame vault/file; echo x >> my*; rm my*")
                .await;
            world.outside("git config user.name Other; sed -i s/2/3/ my* loose.yml");
            covered.run("cat *.yml; git log -p").await;
            if write {
                covered.ok("git add -A; git commit -qm third").await;
                assert_eq!(world.outside("git show --name-only --format="), "open\n");
            }
            assert_eq!(
                world.outside("cat my*; git config -l | grep -c tenon || :"),
                format!("{VALUE} 3\n{VALUE}\n0\n")
            );
        });
    }
}
