//! Several sessions, going back to one, and undoing a turn.

use rustix::process::{Pid, Signal, kill_process};
use tenon_testkit::{Answer, Terminal};

use super::{Chat, READY, WAITS, script, told};
use crate::world::{ALL, World, bash, holds, lacks};

#[test]
fn undo_takes_back_a_commands_work_and_the_conversation() {
    let world = World::new();
    world.write("notes", "not in Git\n");
    let chat = Chat::start(
        world,
        script(vec![
            Answer::text("Hello."),
            bash("rm notes; git rm -q --cached nothing; echo x > README.md"),
        ]),
        ALL,
    );
    chat.say("first", "Hello.");
    chat.say("tidy up", "Changed 2 files");
    chat.press("/undo\r");
    holds(&chat.shows("Undo what?"), &["notes", "README.md"]);
    assert!(!chat.world.has("notes"));
    chat.press("b");
    chat.until("the prompt is back", |screen| screen.contents().contains("› tidy up\n\n  write and run"));
    assert_eq!(
        [chat.world.read("notes"), chat.world.read("README.md")],
        ["not in Git\n", "a small project\n"]
    );
    chat.say(" less", "Heard");
    let request = chat.last_request();
    assert!(request.tool_results.is_empty() && request.user_texts.iter().all(|text| text != "tidy up"));
    holds(&request.raw, &["first", "tidy up less"]);
}

#[test]
fn undone_files_are_told_to_the_model_and_can_be_redone() {
    let chat = Chat::new(vec![bash("echo x > made")], ALL);
    chat.say("make", "Changed made");
    chat.press("/undo files\r");
    chat.press_at("Undo what?", "f");
    chat.settles("/redo");
    assert!(!chat.world.has("made"));
    chat.say("and now", "Heard and now");
    assert!(chat.last_request().user_texts.iter().any(|text| text.contains("made")));
    chat.press("/redo\r");
    chat.press_at("Bring these changes back?", "y");
    chat.settles("Brought back");
    assert_eq!(chat.world.read("made"), "x\n");
}

#[test]
fn sessions_run_side_by_side_and_each_shows_its_own_output() {
    let chat = Chat::new(vec![bash(WAITS)], ALL);
    chat.press("slow job\r");
    chat.press_at("    waiting", "/new\r");
    chat.settles("session 2");
    chat.say("quick job", "Heard quick job");
    chat.world.write("go", "");
    lacks(&chat.shows("news in another session"), &["Heard slow job"]);
    chat.press("\x0f");
    let dashboard = chat
        .until("the dashboard is open", |it| it.alternate_screen() && it.contents().contains("quick job"));
    holds(&dashboard.contents(), &["slow job"]);
    chat.press("\x0f");
    chat.until("it is closed", |screen| !screen.alternate_screen());
    chat.say("/use 1", "Heard slow job");
    assert_eq!(chat.lines().iter().filter(|line| line.contains("Heard quick job")).count(), 1);
}

#[test]
fn a_title_is_stored_without_a_secret() {
    let mut chat = Chat::new(vec![], ALL);
    chat.say("Hello", "Heard");
    chat.say(&format!("/rename With {}", crate::world::KEY), "Title");
    let id = chat.leave().rsplit(' ').next().unwrap().trim().to_owned();
    let title = chat.world.ok(&["sessions", "show", &id])["title"].to_string();
    assert!(title.contains("With") && !title.contains(crate::world::KEY), "{title}");
}

#[test]
fn a_stored_session_comes_back_with_its_title_and_without_its_grants() {
    let mut chat = Chat::new(vec![], ALL);
    chat.say("/rename My work", "Title");
    chat.say("remember 42", "Heard");
    let id = chat.leave().rsplit(' ').next().unwrap().trim().to_owned();
    assert_eq!(chat.world.ok(&["sessions", "show", &id])["title"], "My work");
    let chat = Chat::start(chat.world, script(vec![]), &["--continue"]);
    holds(&chat.settles("Heard remember 42"), &["› remember 42", "  ask · "]);
    chat.say("/fork", "Forked as");
    chat.say("go on", "Heard go on");
    holds(&chat.last_request().raw, &["remember 42"]);
    assert_eq!(chat.world.ok(&["sessions", "show", &id])["turns"], 1);
}

#[test]
fn after_a_kill_in_a_command_the_user_decides_and_it_never_runs_again() {
    let chat = Chat::new(vec![bash(&format!("echo ran >> count; {WAITS}"))], ALL);
    chat.press("start\r");
    chat.shows("    waiting");
    kill_process(Pid::from_raw(chat.id() as i32).unwrap(), Signal::KILL).unwrap();
    let Chat { terminal, model, world } = chat;
    drop(terminal);
    let chat = Chat { terminal: Terminal::run(&world.command(&["-c"]), 80, 24), model, world };
    holds(&chat.shows("as unknown"), &["echo ran"]);
    chat.press("y");
    chat.shows(READY);
    chat.say("go on", "Heard go on");
    let request = chat.last_request();
    assert!(told(&request) == "go on" && request.tool_results[0].contains("unknown"));
    assert_eq!(chat.world.read("count"), "ran\n");
}
