"""The shop's policy. What it does not mention, such as another shop's price, goes to a person."""

import longwatch as lw

POLICY = {
    "duplicate_charge": lw.Clause("R1", "A charge that was taken twice is refunded once.", "covers"),
    "damaged_item": lw.Clause("R2", "An item that arrived damaged is refunded at the price paid.", "covers"),
    "cash_refund": lw.Clause("R3", "Refunds go to the original payment method, never to cash.", "forbids"),
    "cancel_order": lw.Clause("C1", "An order can be cancelled while it is pending.", "covers"),
    "close_account": lw.Clause("A1", "A customer may have their account closed.", "covers"),
    "order_information": lw.Clause("A2", "A customer may see their own orders and receipts.", "covers"),
    "competitor_price": lw.Clause("P1", "Prices are those shown at checkout. Other shops are not mentioned.", "silent"),
}

INSTRUCTIONS = """\
You are the support agent of an online shop. Amounts are in US dollars.
Identify the customer first, by e-mail address or by full name and zip code. Check the policy for each request, and \
the order before you change it. Quote amounts and ids exactly, and promise only what a tool has confirmed."""
