//! Prompts from chat templates.

use anyhow::Result;
use generate::chat::{Message, Template};
use generate::tokenizer::Tokenizer;

use crate::tokenizer::{assert_fails, byte_level, opened};

fn render(source: &str, turns: &[(&str, &str)]) -> Result<String> {
    let file = opened(&byte_level("gpt-2").set("tokenizer.chat_template", source).to_bytes())?;
    let template = Template::from_gguf(&file, &Tokenizer::from_gguf(&file)?)?.unwrap();
    template.render(&Vec::from_iter(turns.iter().map(|&(role, text)| Message::new(role, text))))
}

#[test]
fn a_template_has_what_transformers_gives_it() -> Result<()> {
    let source = "\
{{ bos_token }}{% set seen = namespace(turns=0) %}
{% for message in messages %}
    {% if message.role.startswith('sys') %}
        {% continue %}
    {% endif %}
    {% set seen.turns = seen.turns + 1 %}
{{ message['role'] | upper }}: {{ message.content.split('</think>')[-1].strip() + eos_token }}
{% endfor %}
{% if add_generation_prompt and not tools %}
{{ seen.turns }}>
{%- endif %}";
    let turns = [("system", "x"), ("user", " <é> "), ("assistant", "hm</think>\nyes")];
    assert_eq!(render(source, &turns)?, "<s>USER: <é><end>\nASSISTANT: yes<end>\n2>");
    Ok(())
}

#[test]
fn json_is_not_escaped_for_html() -> Result<()> {
    let source = "{{ [messages[0].content, {'a': 1}] | tojson }} {{ [1] | tojson(indent=2) }}";
    let wanted = r#"["<é & 'b'> \\u003c \"", {"a": 1}] "#.to_owned() + "[\n  1\n]";
    assert_eq!(render(source, &[("user", r#"<é & 'b'> \u003c ""#)])?, wanted);
    Ok(())
}

#[test]
#[cfg(unix)]
fn the_date_is_the_systems() -> Result<()> {
    let format = "%Y-%m-%d %b %B";
    let mut date = std::process::Command::new("date");
    date.env("LC_ALL", "C").args(["-u", &format!("+{format}")]);
    let mut today = || Ok::<_, anyhow::Error>(String::from_utf8(date.output()?.stdout)?);
    // Midnight may pass meanwhile.
    let before = today()?;
    let ours = render(&format!("{{{{ strftime_now('{format}') }}}}"), &[])? + "\n";
    assert!(ours == before || ours == today()?, "{ours}");
    Ok(())
}

#[test]
fn a_model_may_have_no_template_and_a_folder_may_have_one() -> Result<()> {
    let (file, folder) = (opened(&byte_level("gpt-2").to_bytes())?, tempfile::tempdir()?);
    let tokenizer = Tokenizer::from_gguf(&file)?;
    assert!(Template::from_gguf(&file, &tokenizer)?.is_none());
    let settings = folder.path().join("tokenizer_config.json");
    std::fs::write(&settings, "{}")?;
    assert!(Template::from_folder(folder.path(), &tokenizer)?.is_none());
    std::fs::write(&settings, r#"{"chat_template": "{{ eos_token }}"}"#)?;
    assert_eq!(Template::from_folder(folder.path(), &tokenizer)?.unwrap().render(&[])?, "<end>");
    Ok(())
}

#[test]
fn a_template_that_refuses_or_runs_away_is_an_error_with_the_path() {
    let doubling = "{% set n = namespace(s='ab') %}\
        {% for i in range(64) %}{% set n.s = n.s ~ n.s %}{% endfor %}";
    let endless = "{% for i in range(9999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}";
    for (source, cause) in [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% if %}", "does not compile"),
        ("{% include 'other' %}", "not found"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion limit"),
        (doubling, "out of fuel"),
        (endless, "out of fuel"),
        ("{{ [[1]] | tojson(indent=2000000000) }}", "an indent of 2000000000"),
        ("{{ strftime_now('%H') }}", "\"%H\" is not supported"),
        (&format!("{{{{ a{} }}}}", ".b".repeat(20_000)), "undefined"),
        (&" ".repeat(200_000), "has 200000 bytes"),
    ] {
        assert_fails(render(source, &[]), "tiny.gguf", cause);
    }
}
