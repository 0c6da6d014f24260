//! The text of a size, as near as it can be to what a user would write.

use std::fmt;

use super::polynomial::{Atom, Exact, Polynomial, Symbol, Term};

/// One term of the text: a factor, and what it multiplies.
struct Summand {
    factor: i64,
    parts: Vec<String>,
    /// Whether the one part is a quotient, which needs brackets after a factor or a leading sign.
    is_quotient: bool,
}

impl Summand {
    fn of(Term { atoms, factor }: &Term) -> Summand {
        let part = |atom: &Atom| match atom {
            Atom::Quotient { .. } if atoms.len() > 1 => format!("({atom})"),
            _ => atom.to_string(),
        };
        let is_quotient = matches!(atoms[..], [Atom::Quotient { .. }]);
        Summand { factor: *factor, parts: atoms.iter().map(part).collect(), is_quotient }
    }

    /// The term written the other way round, and what must then be added to it. The normal form keeps
    /// `max(a, b)` as `a + b - min(a, b)`, and `(len + 1)/2` as `len - len/2`.
    fn mirrored(term: &Term) -> Exact<Option<(Summand, Polynomial)>> {
        let (text, rest, is_quotient) = match &term.atoms[..] {
            [Atom::Min(choices)] => {
                let top = Polynomial::termwise(choices, |_, _, most| most);
                let choices = choices.iter().map(|x| top.minus(x)).collect::<Exact<Vec<_>>>()?;
                (format!("max({})", list(&choices)), top, false)
            }
            [Atom::Quotient { dividend, divisor }] => {
                let whole = dividend.with_factors(|x| (x.factor > 0 && !x.atoms.is_empty()).into());
                let one = Polynomial::number(1);
                let dividend = whole.plus(&one)?.times(divisor)?.minus(&one)?.minus(dividend)?;
                (Atom::Quotient { dividend, divisor: divisor.clone() }.to_string(), whole, true)
            }
            _ => return Ok(None),
        };
        let factor = term.factor.checked_neg();
        let summand = factor.map(|factor| Summand { factor, parts: vec![text], is_quotient });
        Ok(summand.zip(Some(rest.scaled(term.factor)?)))
    }
}

/// The choices of a minimum or a maximum, with a plain number last.
fn list(choices: &[Polynomial]) -> String {
    let mut texts = Vec::from_iter(choices.iter().map(|x| (x.as_number(), x.to_string())));
    texts.sort();
    Vec::from_iter(texts.into_iter().map(|(_, text)| text)).join(", ")
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operand = |x: &Polynomial| match &x.terms[..] {
            [Term { atoms, factor: 1 }] if matches!(atoms[..], [Atom::Symbol { .. }]) => {
                x.to_string()
            }
            _ if x.as_number().is_some_and(|number| number >= 0) => x.to_string(),
            _ => format!("({x})"),
        };
        match self {
            &Atom::Symbol { name, bound } => Symbol { name, bound: bound as usize }.fmt(f),
            Atom::Quotient { dividend, divisor } => {
                write!(f, "{}/{}", operand(dividend), operand(divisor))
            }
            Atom::Min(choices) => write!(f, "min({})", list(choices)),
        }
    }
}

impl fmt::Display for Polynomial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut plain, mut summands) = (self.clone(), Vec::new());
        for term in &self.terms {
            // A term is turned round if that cancels others.
            if plain.terms.contains(term)
                && let Ok(Some((summand, extra))) = Summand::mirrored(term)
                && let Ok(rest) = plain.without(term).plus(&extra)
                && rest.terms.len() + 1 < plain.terms.len()
            {
                summands.push(summand);
                plain = rest;
            }
        }
        summands.extend(plain.terms.iter().map(Summand::of));
        summands.sort_by_key(|summand| (summand.factor < 0, summand.parts.is_empty()));
        for (index, Summand { factor, parts, is_quotient }) in summands.iter().enumerate() {
            let sign =
                [["", "-"], [" + ", " - "]][usize::from(index > 0)][usize::from(*factor < 0)];
            let (size, product) = (factor.unsigned_abs(), parts.join("*"));
            match size {
                _ if parts.is_empty() => write!(f, "{sign}{size}"),
                1 if *is_quotient && sign == "-" => write!(f, "-({product})"),
                1 => write!(f, "{sign}{product}"),
                _ if *is_quotient => write!(f, "{sign}{size}*({product})"),
                _ => write!(f, "{sign}{size}*{product}"),
            }?;
        }
        if summands.is_empty() { f.write_str("0") } else { Ok(()) }
    }
}
