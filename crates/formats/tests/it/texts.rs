//! Files of texts, as people save them.

use formats::texts::{Fields, Texts};

/// Each row's text, and its label or `-`.
fn read(name: &str, bytes: impl AsRef<[u8]>, fields: &Fields) -> formats::Result<Vec<[String; 2]>> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    Texts::open(path, fields)?
        .map(|row| row.map(|it| [it.text, it.label.unwrap_or("-".into())]))
        .collect()
}

#[test]
fn every_way_to_save_a_table_gives_the_same_rows() {
    let expected = [["Café, \"quiet\"; small", "1"], ["two\n\nlines", "0"], ["", "1"]];
    let clean = "text,label\n\"Café, \"\"quiet\"\"; small\",1\n\"two\n\nlines\",0\n,1\n";
    let cases = [
        ("a.csv", clean.to_owned()),
        ("pipe", clean.to_owned()),
        ("a.CSV", format!("\u{feff}{}", clean.replace('\n', "\r\n"))),
        ("a.csv", clean.replace('\n', "\r").trim_end().into()),
        ("a.csv", format!("\n{}\n\n", clean.replace("text,label\n", " Text ,LABEL\n\n"))),
        ("a.csv", "sep=;\nid;label;text\n7;1;\"Café, \"\"quiet\"\"; small\"\n8;0;\"two\n\nlines\"\n9;1;\n".into()),
        ("a.tsv", "label\ttext\n1\tCafé, \"quiet\"; small\n0\t\"two\n\nlines\"\n1\t\n".into()),
        ("a.jsonl", expected.map(|[text, label]| format!("{{\"Text\": {text:?}, \"label\": {label}}}\r\n\r\n")).concat()),
    ];
    for (name, text) in cases {
        assert_eq!(read(name, &text, &Fields::new()).unwrap(), expected, "{text:?}");
    }
    let utf16 =
        Vec::from_iter(format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(read("a.csv", utf16, &Fields::new()).unwrap(), expected);
}

#[test]
fn plain_text_has_a_row_for_each_line_that_is_not_blank() {
    let rows = read("a.txt", "\u{feff}text\r\n\r\n\"a\", b\r\n  \r\nlast", &Fields::new()).unwrap();
    assert_eq!(rows, [["text", "-"], ["\"a\", b", "-"], ["last", "-"]]);
}

#[test]
fn a_fault_is_named_with_its_line() {
    let cases: [(_, &[u8], &[&str]); 9] = [
        ("a.tsv", b"id\ttext\n1\t\"Great\n2\tawful\n3\t12\"\n", &["line 2", "swallows"]),
        ("a.csv", b"review,stars\nfine,3\n", &["no field `text`", "review"]),
        ("a.csv", b"text,label\na,1\nb, with a comma,0\n", &["line 3", "3 fields", "quotes"]),
        ("a.csv", b"text,label\na,1\n\"open,0\nb,1\n", &["line 3", "quote"]),
        ("a.csv", b"Text,TEXT\na,b\n", &["two fields"]),
        ("a.txt", b"fine\ncaf\xe9\n", &["line 2", "UTF-8"]),
        ("a.jsonl", b"{\"text\": \"a\"}\n\n{\"text\": [1]}\n", &["line 3", "must be a string"]),
        ("a.csv", b"PK\x03\x04\x14\0", &["spreadsheet"]),
        ("a.parquet", b"text", &[".jsonl"]),
    ];
    for (name, bytes, words) in cases {
        let message = read(name, bytes, &Fields::new()).unwrap_err().to_string();
        assert!(words.iter().all(|it| message.contains(it)), "{message}");
    }
    assert_eq!(
        read("a.csv", "review,stars\nfine,3\n", &Fields::new().text("Review").label("stars"))
            .unwrap(),
        [["fine", "3"]]
    );
}
