//! Writing a message.

use super::{Chat, ESC, READY, UP, script, told};
use crate::world::{World, holds};

#[test]
fn a_paste_is_one_draft_and_is_not_sent() {
    let chat = Chat::new(vec![], &[]);
    chat.paste("one\ntwo\nthree");
    chat.press("\nfour\x1b[13;2ufive");
    chat.shows("› one\n  two\n  three\n  four\n  five");
    assert!(chat.model.requests().is_empty());
    chat.say("", "Heard one");
    assert_eq!(told(&chat.last_request()), "one\ntwo\nthree\nfour\nfive");
}

#[test]
fn a_paste_of_a_megabyte_is_folded_and_sent_whole() {
    let mut world = World::new();
    world.fields = serde_json::json!({"contextTokens": 1_000_000});
    let (chat, log) = (Chat::start(world, script(vec![]), &[]), "a line of a log\twith 修\n".repeat(42_000));
    chat.press("read ");
    chat.paste(&log);
    chat.shows("› read [Paste 1: 42000 lines, 1.1MB]");
    holds(&chat.say("", "Heard read a line"), &["more lines"]);
    assert!(told(&chat.last_request()) == format!("read {log}"));
}

#[test]
fn the_cursor_is_right_among_wide_and_combining_characters() {
    let chat = Chat::new(vec![], &[]);
    let at = |column| {
        chat.until("the cursor is there", |screen| {
            screen.cursor_position().1 == column && !screen.hide_cursor()
        })
    };
    chat.press("修好🙂e\u{301}!");
    at(10);
    for column in [9, 8, 6, 4] {
        chat.press("\x1b[D");
        at(column);
    }
    chat.say("了", "Heard");
    assert_eq!(told(&chat.last_request()), "修了好🙂e\u{301}!");
}

#[test]
fn earlier_messages_come_back_also_after_a_restart() {
    let mut chat = Chat::new(vec![], &[]);
    chat.say("the first", "Heard the first");
    chat.say("the second", "Heard the second");
    chat.leave();
    let chat = Chat::start(chat.world, script(vec![]), &[]);
    chat.press("\x12");
    chat.press_at("the second", "FIR");
    chat.press_at("▸ the first", "\r");
    chat.say(" again", "Heard the first again");
    chat.press(&UP.repeat(2));
    chat.shows("› the second");
}

#[test]
fn the_draft_goes_through_the_editor_and_survives_its_failure() {
    let mut world = World::new();
    world.env.insert("EDITOR".into(), "sh edit.sh".into());
    world.write(
        "edit.sh",
        "grep -q fail \"$1\" && exit 1; echo Editing; read word; printf ' %s\\r\\n' \"$word\" >> \"$1\"",
    );
    let chat = Chat::start(world, script(vec![]), &[]);
    chat.press("draft\x07");
    chat.press_at("Editing", "to fail\r");
    chat.press_at("› draft to fail", "\x07");
    chat.shows("The draft is unchanged");
    chat.say("", "Heard draft to fail");
}

#[test]
fn a_file_is_found_by_a_few_letters_and_attached() {
    let world = World::new();
    world.write("src/my parser.rs", "fn parse_all() {}\n");
    world.write(".env", "NAME=hidden-value\n");
    let chat = Chat::start(world, script(vec![]), &[]);
    chat.press("explain @.env and @prsr");
    chat.press_at("▸ src/my parser.rs", "\t");
    chat.press_at("@\"src/my parser.rs\"", "for @nobody");
    chat.press_at("Nothing matches", ESC);
    holds(&chat.say("", "Heard"), &["! "]);
    let sent = chat.last_request().user_texts.concat();
    assert!(sent.contains("fn parse_all") && !sent.contains("hidden-value"), "{sent}");
}

#[test]
fn the_palette_has_commands_and_skills() {
    let world = World::new();
    world.write(
        ".agents/skills/release/SKILL.md",
        "---\nname: release\ndescription: Cut one\n---\nTag it last.\n",
    );
    let chat = Chat::start(world, script(vec![]), &[]);
    chat.press("/stat");
    chat.press_at("▸ /status", "\r");
    chat.press_at("1 live", "/rel");
    chat.press_at("Skill: Cut one", "\t");
    chat.say("2.0", "Heard");
    holds(&chat.last_request().user_texts.concat(), &["Tag it last.", "2.0"]);
    chat.shows(READY);
}
