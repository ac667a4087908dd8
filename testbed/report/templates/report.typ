// Strings from JSON are never parsed as markup, so users' text stays text. Only our own formulas are evaluated.
#let report = json("content.json")
#let bars = (bad: rgb("#882255"), unsure: rgb("#b8a000"))
#let fills = (good: rgb("#dcecf7"), bad: rgb("#fbe3d2"), unsure: rgb("#f7f2cf"))

#set document(title: report.title, date: none)
#set page(paper: "a4", margin: (x: 19mm, y: 20mm), numbering: "1")
#set text(font: ("Libertinus Serif", "New Computer Modern Math"), size: 10.5pt, ligatures: false, hyphenate: false)
#show heading: set block(above: 1.5em, below: 0.8em)
#show figure: set block(above: 1.3em, below: 1.3em)
#set figure(numbering: none)
#show figure.caption: it => align(left, text(size: 9pt, fill: luma(60), it.body))
#show figure.where(kind: table): set figure.caption(position: top)
// A long label without spaces must still be able to break.
#show regex("\S{28,}"): it => it.text.clusters().chunks(12).map(part => box(part.join())).join()

#text(size: 20pt, weight: "bold", report.title)
#v(-1em)
#text(size: 9.5pt, fill: luma(80))[#report.subtitle]

#let small(body) = text(size: 9pt, fill: luma(60), body)
// The SVG and the PNG lie beside the PDF.
#let files(entry) = entry.links.pairs().filter(((kind, _)) => kind not in ("SVG", "PNG")).map(pair => pair.last())
#let caption(entry) = [*#entry.number* #entry.caption #text(size: 7.5pt, fill: luma(110), files(entry).join(" · "))]

#let draw-table(entry) = {
  let longest = calc.max(..entry.cells.map(row => row.at(0).at(0).len()))
  show figure: set block(breakable: entry.cells.len() > 16 or longest > 60)
  let wordy = entry.text_columns == entry.header.len()
  let columns = range(entry.header.len()).map(x => if x == int(wordy) { 1fr } else if wordy { 22% } else { auto })
  if not wordy and longest > 24 { columns.at(0) = 24% }
  // The subject of a finding, and any verdict with a condition, share the room that the figures leave.
  if not wordy and entry.header.at(0) == "Subject" and entry.text_columns > 1 {
    columns.at(0) = 1fr
    columns.at(1) = if entry.cells.any(row => row.at(1).at(0).len() > 16) { 1fr } else { auto }
  }
  figure(caption: caption(entry), text(size: 9pt, table(
    columns: columns,
    inset: (x: 5pt, y: 3.5pt),
    align: (x, y) => if x < entry.text_columns { left } else { right },
    stroke: (x, y) => (bottom: if y == 0 { 0.6pt } else { 0.3pt + luma(215) }),
    fill: (x, y) => if y > 0 and x == 1 { fills.at(entry.tones.at(y - 1, default: ""), default: none) },
    table.header(..entry.header.map(strong)),
    ..entry.cells.join().map(((words, bold)) => if bold { strong(words) } else { words }),
  )))
  for note in entry.notes { block(above: 0.6em, small(note)) }
}

#for entry in report.blocks {
  if entry.type == "heading" { heading(entry.text) }
  else if entry.type == "text" { par(entry.text) }
  else if entry.type == "aside" { par(text(size: 9.5pt, fill: luma(80), entry.text)) }
  else if entry.type == "answer" { par(text(size: 12pt, entry.text)) }
  else if entry.type == "code" {
    // Line by line, because Typst gives up on a paragraph with some hundred long words.
    let lines = entry.text.split("\n").map(line => block(spacing: 0.6em, raw(line + " ", block: true)))
    block(fill: luma(245), inset: 7pt, width: 100%, lines.join())
  }
  else if entry.type == "formula" { eval("$ " + entry.source + " $") }
  else if entry.type == "picture" {
    let picture(width) = image(entry.number + "svg", alt: entry.alt, width: width)
    if entry.inches > 5 { figure(picture(entry.inches / 7.6 * 100%), caption: caption(entry)) }
    else { block(breakable: false, grid(columns: (auto, 1fr), gutter: 1em, align: horizon, picture(entry.inches * 1in), small(caption(entry)))) }
  }
  else if entry.type == "table" and not entry.folded { draw-table(entry) }
  else if entry.type == "alert" {
    block(stroke: (left: 2.5pt + bars.at(entry.tone)), inset: (left: 7pt, y: 2pt))[#strong(entry.subject + ":") #entry.text]
  }
}

#let appendix = report.blocks.filter(entry => entry.at("folded", default: false))
#if appendix != () {
  heading("Appendix: detailed tables")
  appendix.map(draw-table).join()
}
