"""A short conversation with one call, whose result is JSON on one long line."""

import json

from story import Story


def booking(run_id="booking", greeting="Which seat?", seat="4A", price=5):
    result = json.dumps({"legs": [{"flight": f"HAT{number}"} for number in range(40)], "price": price})
    story = Story(task="Book a flight.", tools=["book"]).step(reply=greeting).message(f"Seat {seat}, please.")
    story.step(reply="").call("book", result, seat=seat).end(result)
    run = story.step(reply="It is booked.").message("Thank you.").build.finish()
    run.start.run_id = run_id
    return run
