use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use super::*;

#[test]
fn text_reads_the_same_however_it_was_saved() {
    let project = Project::new();
    let text = "é\r\n\tb\r\n";
    let forms = [
        "é\n\tb".into(),
        format!("\u{feff}{text}").into(),
        utf16(text, u16::to_le_bytes),
        utf16(text, u16::to_be_bytes),
    ];
    for bytes in forms {
        project.put("a", bytes);
        assert_eq!(project.read("a").text, "1|é\n2|\tb");
        assert_eq!(project.text("Read", json!({"path": "a", "offset": 2})), "2|\tb");
        assert_eq!(project.text("Search", json!({"pattern": "^é$", "regex": true})), "a\n1|é");
    }
    assert_eq!(json!(project.read("a").output), json!({"path": project.path("a"), "content": text}));
    project.put("a", b"caf\xe9");
    assert_eq!(project.read("a").text, "1|caf\u{fffd}");
    project.put("a", "");
    assert_eq!(project.read("a").text, "[The file is empty.]");
}

#[test]
fn following_the_offsets_gives_every_line_once() {
    let project = Project::new();
    let content: String = (1..=5000).map(|n| format!("{n} {}\n", "é".repeat(n % 40))).collect();
    project.put("a", &content);
    let (mut seen, mut offset) = (String::new(), Some(1));
    while let Some(from) = offset {
        let result = project.call("Read", json!({"path": "a", "offset": from}));
        seen += result.output.unwrap()["content"].as_str().unwrap();
        offset = result
            .text
            .split_once("offset=")
            .map(|(_, rest)| rest.trim_end_matches(".]").parse::<u64>().unwrap());
    }
    assert_eq!(seen, content);
    assert_eq!(
        project.text("Read", json!({"path": "a", "offset": 2, "limit": 1})),
        "2|2 éé\n[Stopped after line 2 of 5000. Continue with offset=3.]"
    );
    assert_says(
        &project.call("Read", json!({"path": "a", "offset": 5001})),
        "invalid_input",
        "only 5000 lines",
    );
}

#[test]
fn a_long_line_is_cut_and_the_next_still_comes() {
    let project = Project::new();
    project.put("a", format!("{}\nnext\n", "語".repeat(1_700_000)));
    assert!(project.read("a").text.starts_with(&format!("1|{}[… line cut]\n2|next\n", "語".repeat(666))));
    assert!(project.text("Read", json!({"path": "a", "limit": 1})).len() > 30_000);
}

#[test]
fn a_huge_log_is_read_only_as_far_as_needed() {
    let project = Project::new();
    let path = project.put("log", (1..=50_000).map(|n| format!("entry {n}\n")).collect::<String>());
    fs::File::options().write(true).open(path).unwrap().set_len(2 << 30).unwrap();
    let result = project.call("Read", json!({"path": "log", "offset": 40_000, "limit": 1}));
    assert_eq!(result.text, "40000|entry 40000\n[Stopped after line 40000. Continue with offset=40001.]");
    assert_eq!(result.file, None);
}

#[test]
fn what_is_not_a_text_file_gets_a_helpful_error() {
    let project = Project::new();
    project.put("src/main.rs", b"\x7fELF\0");
    make_fifo(project.path("pipe"));
    assert_says(&project.read("src/main.rs"), "non_text_file", "binary");
    assert_says(&project.read("src"), "read_failed", "ListFiles");
    assert_says(&project.read("src/Mian.rs"), "file_not_found", "Did you mean src/main.rs?");
    let search = project.call("Search", json!({"path": "pipe", "pattern": "x"}));
    for result in [project.read("pipe"), project.edit("pipe", "a", "b"), project.write("pipe", "x"), search] {
        assert_says(&result, "non_text_file", "pipe");
    }
    assert_eq!(project.search("ELF"), "No matches.");
}

/// Pictures of 3 by 2 pixels, from an ordinary encoder.
const IMAGES: &[(&str, &str)] = &[
    (
        "image/png",
        "iVBORw0KGgoAAAANSUhEUgAAAAMAAAACCAIAAAASFvFNAAAAC0lEQVR4nGNgwAQAABQAAX3+Hu4AAAAASUVORK5CYII=",
    ),
    (
        "image/jpeg",
        "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAAgGBgcGBQgHBwcJCQgKDBQNDAsLDBkSEw8UHRofHh0aHBwgJC4nICIsIxwcKDcp\
         LDAxNDQ0Hyc5PTgyPC4zNDL/wAALCAACAAMBAREA/8QAFAABAAAAAAAAAAAAAAAAAAAACP/EABQQAQAAAAAAAAAAAAAAAAAA\
         AAD/2gAIAQEAAD8AP7//2Q==",
    ),
    (
        "image/jpeg",
        "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAAgGBgcGBQgHBwcJCQgKDBQNDAsLDBkSEw8UHRofHh0aHBwgJC4nICIsIxwcKDcp\
         LDAxNDQ0Hyc5PTgyPC4zNDL/wgALCAACAAMBAREA/8QAFAABAAAAAAAAAAAAAAAAAAAAB//aAAgBAQAAAAE//8QAFBABAAAA\
         AAAAAAAAAAAAAAAAAP/aAAgBAQABBQJ//8QAFBABAAAAAAAAAAAAAAAAAAAAAP/aAAgBAQAGPwJ//8QAFBABAAAAAAAAAAAA\
         AAAAAAAAAP/aAAgBAQABPyF//9oACAEBAAAAEH//xAAUEAEAAAAAAAAAAAAAAAAAAAAA/9oACAEBAAE/EH//2Q==",
    ),
    ("image/webp", "UklGRiQAAABXRUJQVlA4IBgAAAAwAQCdASoDAAIAAUAmJaQAA3AA/v02aAA="),
    ("image/webp", "UklGRhoAAABXRUJQVlA4TA4AAAAvAkAAAAcQEf0PRET/Aw=="),
    (
        "image/webp",
        "UklGRkYAAABXRUJQVlA4WAoAAAAQAAAAAgAAAQAAQUxQSAcAAAAAAAAAAAAAAFZQOCAYAAAAMAEAnQEqAwACAAFAJiWkAANw\
         AP79NmgA",
    ),
];

#[test]
fn images_go_by_content_and_a_cut_one_is_refused() {
    let project = Project::new();
    for (media_type, base64) in IMAGES {
        let bytes = STANDARD.decode(base64).unwrap();
        project.put("a.png", &bytes);
        let result = project.read("a.png");
        assert_eq!(result.text, format!("a.png: {media_type}, 3x2 pixels"));
        assert_eq!(json!(result.images), json!([{"mediaType": media_type, "base64": base64}]));
        for length in 12..bytes.len() {
            project.put("a.png", &bytes[..length]);
            assert_says(&project.read("a.png"), "decode_error", "damaged");
        }
    }
}

#[test]
fn a_damaged_chunk_that_the_picture_does_not_need_is_left_out() {
    let (project, png) = (Project::new(), STANDARD.decode(IMAGES[0].1).unwrap());
    project.put("a.png", [&png[..33], b"\0\0\0\x01iCCPx\0\0\0\0", &png[33..]].concat());
    assert_eq!(project.read("a.png").images[0].base64, IMAGES[0].1);
}

#[test]
fn corrupt_and_oversized_images_are_refused() {
    let project = Project::new();
    let mut png = STANDARD.decode(IMAGES[0].1).unwrap();
    project.put("heavy", [&png[..], &vec![0; 4_000_000]].concat());
    assert_eq!(project.read("heavy").images[0].base64, IMAGES[0].1);
    project.put("heavy", [&png[..], &vec![0; 32 << 20]].concat());
    assert_says(&project.read("heavy"), "file_too_large", "smaller copy");
    png[16..24].copy_from_slice(&[50_000_u32.to_be_bytes(); 2].concat());
    project.put("corrupt", &png);
    assert_eq!(code(&project.read("corrupt")), "decode_error");
    let checksum = crc32fast::hash(&png[12..29]);
    png[29..33].copy_from_slice(&checksum.to_be_bytes());
    project.put("wide", &png);
    assert_says(&project.read("wide"), "file_too_large", "50000x50000 pixels");
}

#[test]
fn a_large_image_is_scaled_down_and_a_gif_is_converted() {
    use image::ImageFormat::{Gif, Jpeg, Png, WebP};

    let project = Project::new();
    for (format, width, media_type, words) in [
        (Png, 9000, "image/png", "9000x18 pixels, shown at 2000x4"),
        (Jpeg, 9000, "image/jpeg", "shown at 2000x4"),
        (WebP, 9000, "image/png", "shown at 2000x4"),
        (Gif, 30, "image/png", "image/gif, 30x18 pixels, its first frame"),
    ] {
        image::RgbImage::from_pixel(width, 18, [250, 0, 0].into())
            .save_with_format(project.path("a"), format)
            .unwrap();
        let result = project.read("a");
        assert_says(&result, "ok", words);
        assert_eq!(result.images[0].media_type, media_type);
        let shown =
            image::load_from_memory(&STANDARD.decode(&result.images[0].base64).unwrap()).unwrap().into_rgb8();
        let [red, green, _] = shown.get_pixel(1, 1).0;
        assert!(shown.width() == width.min(2000) && red > 240 && green < 10, "{red} {green}");
    }
    project.put("a", b"GIF89a\x05\0\x05\0broken");
    assert_eq!(code(&project.read("a")), "decode_error");
}
