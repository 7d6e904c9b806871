//! Random trees, changed at random by a turn and by the user.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::Rig;
use crate::checkpoints::rig::{picture, shell};

#[derive(Clone, Debug)]
enum Step {
    Command(String),
    Tool(&'static str),
    User(String),
}

/// Shell code that gives a path any shape. `$n` is unique, and what cannot be done is passed over.
fn upheaval() -> impl Strategy<Value = String> {
    let path =
        || vec(select(&["a", "b", "$odd"][..]), 1..4).prop_map(|names| format!("t/{}", names.join("/")));
    let forms = [
        "mkdir -p $(dirname P) && echo $n > P",
        "rm -rf P; mkdir -p $(dirname P) && echo $n > P",
        "rm -rf P; mkdir -p P",
        "rm -rf P",
        "rm -rf P; ln -s nowhere-$n P",
        "chmod 750 P",
        "mv -T P Q",
        "echo $n >> P",
    ];
    (select(forms.to_vec()), path(), path())
        .prop_map(|(form, p, q)| format!("{} || :", form.replace('P', &p).replace('Q', &q)))
}

/// The user and the turn meet in `shared` and `dropped`. Contents are binary, so that nothing is merged.
fn step() -> impl Strategy<Value = Step> {
    let contested = ["echo $n > shared", "rm -f shared", "echo $n > dropped", "echo $n > t/turns-own"];
    let command =
        vec(prop_oneof![3 => upheaval(), 1 => select(contested.to_vec()).prop_map(String::from)], 1..5);
    let user = [
        r"printf '%s\000' $n > shared",
        "rm -f dropped",
        "echo $n > t/users-own",
        "mkdir -p u/v; echo $n > u/v/w",
        "rm -rf u",
    ];
    prop_oneof![
        4 => command.prop_map(|lines| Step::Command(lines.join("\n"))),
        1 => select(&["t/turns-own", "made/by/tool", "ignored/by/tool"][..]).prop_map(Step::Tool),
        3 => select(user.to_vec()).prop_map(|script| Step::User(script.into())),
    ]
}

proptest! {
    #![proptest_config(Config {
        cases: 48,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn undo_leaves_the_tree_before_with_the_users_changes_and_redo_the_tree_after(
        start in vec(upheaval(), 0..12),
        steps in vec(step(), 1..9),
        end in 0..9_usize,
    ) {
        let script = |number: usize, lines: &str| format!("n={number}; odd=$(printf '\\377'); set +e\n{lines}\n:");
        let start = script(99, &format!("mkdir t; echo ignored > .gitignore; echo > shared; echo > dropped\n{}", start.join("\n")));
        let rig = Rig::new(&start);
        // The twin gets only the user's changes.
        let twin = rig.root.with_file_name("outside");
        shell(&twin, &start);
        for (number, step) in steps.iter().enumerate() {
            match step {
                Step::Command(lines) if number <= end => rig.command(&script(number, lines)),
                Step::Tool(path) if number <= end => rig.write(path, &number.to_string()),
                Step::User(lines) => [&rig.root, &twin].iter().for_each(|top| shell(top, &script(number, lines))),
                Step::Command(_) | Step::Tool(_) => {}
            }
            if number == end.min(steps.len() - 1) {
                rig.finish();
            }
        }
        let after = rig.picture();
        if rig.undo_refusal().is_none() {
            rig.undo();
            prop_assert_eq!(rig.picture(), picture(&twin));
            rig.redo();
            prop_assert_eq!(rig.picture(), after);
        } else {
            prop_assert_eq!(after, picture(&twin));
        }
    }
}
